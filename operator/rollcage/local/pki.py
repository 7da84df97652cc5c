"""The cluster's certificates and kubeconfigs. Its components share the administrator's."""

import base64
from pathlib import Path

import yaml

from rollcage.local import layout
from rollcage.local.shell import run

CONTEXT = "rollcage-local"
_NEW_KEY = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes")
_DAYS = ("-days", "365")


def create() -> None:
    layout.PKI.mkdir(mode=0o700)
    _openssl(
        *("req", "-x509", *_NEW_KEY, *_DAYS, "-subj", "/CN=rollcage-local"),
        *("-addext", "keyUsage=critical,keyCertSign", "-keyout", "ca.key", "-out", "ca.crt"),
    )
    addresses = ("127.0.0.1", layout.CONTROL_PLANE_IP, layout.API_SERVICE_IP)
    names = [*(f"IP:{address}" for address in addresses), "DNS:kubernetes.default.svc"]
    _issue("api", "/CN=api", f"subjectAltName={','.join(names)}")
    _issue("admin", "/O=system:masters/CN=admin", "extendedKeyUsage=clientAuth")
    _openssl("genrsa", "-out", "accounts.key", "2048")


def write_kubeconfig(path: Path, host: str, port: int) -> None:
    cluster = {"server": f"https://{host}:{port}", "certificate-authority-data": _inline("ca.crt")}
    user = {
        "client-certificate-data": _inline("admin.crt"),
        "client-key-data": _inline("admin.key"),
    }
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": CONTEXT, "cluster": cluster}],
        "users": [{"name": CONTEXT, "user": user}],
        "contexts": [{"name": CONTEXT, "context": {"cluster": CONTEXT, "user": CONTEXT}}],
        "current-context": CONTEXT,
    }
    path.touch(mode=0o600)
    path.write_text(yaml.safe_dump(config))


def _issue(name: str, subject: str, extension: str) -> None:
    request = _openssl("req", "-new", *_NEW_KEY, "-keyout", f"{name}.key", "-subj", subject)
    (layout.PKI / f"{name}.ext").write_text(f"{extension}\nauthorityKeyIdentifier=keyid\n")
    _openssl(
        *("x509", "-req", "-CA", "ca.crt", "-CAkey", "ca.key", "-CAcreateserial", *_DAYS),
        *("-extfile", f"{name}.ext", "-out", f"{name}.crt"),
        stdin=request,
    )


def _openssl(*arguments: str, stdin: str = "") -> str:
    return run("openssl", *arguments, stdin=stdin, cwd=layout.PKI)


def _inline(name: str) -> str:
    return base64.b64encode((layout.PKI / name).read_bytes()).decode()
