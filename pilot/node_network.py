"""How a machine reaches the web: its proxies, and the certificate authorities that it trusts."""

from __future__ import annotations

import ipaddress
import os
import socket
import ssl
import urllib.parse
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

PROXY_VARIABLES = ("http_proxy", "https_proxy", "ftp_proxy", "no_proxy")
TRUST_VARIABLES = ("X509_CERT_DIR", "SSL_CERT_FILE", "SSL_CERT_DIR")
CA_FILES = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian, Ubuntu, Alpine
    "/etc/pki/tls/certs/ca-bundle.crt",  # Enterprise Linux
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  # Fedora
    "/etc/ssl/ca-bundle.pem",  # SUSE
    "/etc/ssl/cert.pem",
)
CA_FOLDER = "/etc/ssl/certs"
GRID_CA_FOLDER = "/etc/grid-security/certificates"
OWN_OPENSSL = {"OPENSSL_CONF": os.devnull}
"""Keeps the OpenSSL that we bring from reading the configuration of the node's, which may name
modules and options that ours lacks."""
_PARTIAL_CHAIN = 0x80000
"""OpenSSL's flag by which a trusted intermediate is enough, as it is for curl. Python names it
from 3.10 on."""


class Network:
    """The proxies and authorities that a machine's variables and files name."""

    def __init__(self, *environments: Mapping[str, str]) -> None:
        """A later environment overrides an earlier one, also with an empty value."""
        named: dict[str, str] = {}
        for environment in environments:
            for name in PROXY_VARIABLES:
                # Lower case wins, as it does in curl and in Python.
                for spelling in (name.upper(), name):
                    if spelling in environment:
                        named[name] = environment[spelling]
            named |= {name: environment[name] for name in TRUST_VARIABLES if name in environment}
        if not named.get("X509_CERT_DIR") and _is_folder(GRID_CA_FOLDER):
            named["X509_CERT_DIR"] = GRID_CA_FOLDER
        self._proxies = {name: named[name] for name in PROXY_VARIABLES if named.get(name)}
        self._trust = {name: named[name] for name in TRUST_VARIABLES if named.get(name)}

    @property
    def variables(self) -> dict[str, str]:
        """What transfers and jobs are given. Programs differ in the case that they read."""
        upper_case = {name.upper(): value for name, value in self._proxies.items()}
        return {**self._proxies, **upper_case, **self._trust}

    def proxy_for(self, url: str) -> str | None:
        """The proxy through which curl would reach a URL."""
        parts = urllib.parse.urlsplit(url)
        exempt = self._proxies.get("no_proxy", "").lower().replace(",", " ").split()
        if any(_covers(entry, parts.hostname or "") for entry in exempt):
            return None
        return self._proxies.get(f"{parts.scheme}_proxy")

    def cache_for(self, url: str) -> str | None:
        """The proxy that may serve as a cache for a URL of the pool's. Its own machine needs none."""
        proxy = self.proxy_for(url)
        if proxy and _is_this_machine(urllib.parse.urlsplit(url).hostname or ""):
            return None
        return proxy

    @property
    def trust_paths(self) -> list[str]:
        """The files and folders that `variables` names, which a sandbox must not hide."""
        paths = (path for value in self._trust.values() for path in value.split(":"))
        return [path for path in paths if path.startswith("/")]

    @property
    def ca_file(self) -> str | None:
        """The file with the authorities that the machine trusts, wherever it keeps that."""
        candidates = (self._trust.get("SSL_CERT_FILE", ""), *CA_FILES)
        return next(filter(_has_content, candidates), None)

    @property
    def ca_folders(self) -> list[str]:
        """The folders with further authorities, each under the hash of its name."""
        named = (
            f"{self._trust.get('X509_CERT_DIR', '')}:{self._trust.get('SSL_CERT_DIR', CA_FOLDER)}"
        )
        return [folder for folder in named.split(":") if _is_folder(folder)]

    def any_ca_file(self) -> str | None:
        """`ca_file`, or else one authority of `ca_folders`, for a library that insists on a file."""
        in_folders = (str(file) for folder in self.ca_folders for file in Path(folder).glob("*.0"))
        return self.ca_file or next(filter(_has_content, in_folders), None)

    @cached_property
    def tls(self) -> ssl.SSLContext:
        """Verifies servers as the URL transfers do.

        Python's default would look where its OpenSSL was built to look, and from 3.13 on it
        refuses some grid authorities for the form of their certificates.
        """
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= _PARTIAL_CHAIN
        if file := self.ca_file:
            context.load_verify_locations(cafile=file)
        for folder in self.ca_folders:
            context.load_verify_locations(capath=folder)
        return context


def proxy_logins(environment: Mapping[str, str]) -> set[str]:
    """Of each proxy that has a login, all that comes before its host. libcurl reads all_proxy too."""
    proxies = [value for name, value in environment.items() if name.lower().endswith("_proxy")]
    return {proxy[: proxy.rindex("@") + 1] for proxy in proxies if "@" in proxy}


def _has_content(path: str) -> bool:
    return os.access(path, os.R_OK) and Path(path).is_file() and Path(path).stat().st_size > 0


def _is_folder(path: str) -> bool:
    return os.access(path, os.X_OK) and Path(path).is_dir()


def _covers(entry: str, host: str) -> bool:
    """Whether an entry of no_proxy names a host: by its domain, its address or its network."""
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    return entry == "*" or f".{host.rstrip('.')}".endswith(f".{entry.strip('.')}")


def _is_this_machine(host: str) -> bool:
    with suppress(OSError):
        family, kind, _, _, address = socket.getaddrinfo(host, 0, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.bind(address)
        return True
    return False
