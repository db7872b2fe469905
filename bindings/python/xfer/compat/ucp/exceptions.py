"""UCX-Py's exceptions. Few of them are a UCXError."""


class UCXBaseException(Exception): ...


class UCXError(UCXBaseException): ...


class UCXConfigError(UCXError): ...


class UCXCanceled(UCXBaseException): ...


class UCXCloseError(UCXBaseException): ...


class UCXConnectionReset(UCXBaseException): ...


class UCXMsgTruncated(UCXBaseException): ...


class UCXNotConnected(UCXBaseException): ...


class UCXUnreachable(UCXBaseException): ...


class UCXWarning(UserWarning): ...


# Which of these UCX raises depends on its transport and on timing, so programs catch any one of them.
class OtherEndGone(UCXCanceled, UCXConnectionReset, UCXCloseError, UCXError): ...


class Unreachable(UCXUnreachable, UCXNotConnected, UCXConnectionReset, UCXError): ...


PortTaken = UCXError
