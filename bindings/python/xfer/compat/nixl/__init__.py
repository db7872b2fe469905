"""The interface of NIXL 1.5. The submodules have NIXL's names."""

from .._common import lacking
from . import _api as _api
from . import _bindings as _bindings
from . import _utils as _utils
from . import logging as logging
from ._api import *
from ._bindings import *

__getattr__ = lacking("nixl")
