"""The `lorafleet` command of the wheel. It becomes the program that lies beside this file."""

import os
import signal
import sys
from pathlib import Path

import certifi

# Where the wheel's copy of libcurl looks, on any system.
SYSTEM_CERTIFICATES = Path("/etc/ssl/certs/ca-certificates.crt")
CERTIFICATE_VARIABLES = {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}


def main() -> None:
    if not SYSTEM_CERTIFICATES.exists() and CERTIFICATE_VARIABLES.isdisjoint(os.environ):
        os.environ["SSL_CERT_FILE"] = certifi.where()
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).with_name("lorafleet"), ["lorafleet", *sys.argv[1:]])
