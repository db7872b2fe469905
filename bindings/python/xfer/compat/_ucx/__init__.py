"""What UCX-Py and UCXX share."""
