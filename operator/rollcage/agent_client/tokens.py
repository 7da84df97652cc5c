"""Tokens, derived from their namespace's key. What a token opens holds only a hash of it."""

import hashlib
import hmac


def for_pod(key: bytes, nonce: str) -> str:
    return _derive(key, f"pod/{nonce}")


def for_services(pod_token: str) -> str:
    """The sandbox's agent derives it too, and passes it on in place of its own."""
    return digest(f"{pod_token}/services")


def for_pool(key: bytes, pool_uid: str) -> str:
    return _derive(key, f"pool/{pool_uid}")


def for_reading_results(key: bytes) -> str:
    return _derive(key, "results/read")


def for_writing_results(key: bytes) -> str:
    return _derive(key, "results/write")


def for_e2b(key: bytes, api_key_hash: str, subject: str) -> str:
    return _derive(key, f"e2b/{api_key_hash}/{subject}")


def digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def opens(token: str, token_hash: str | None) -> bool:
    return hmac.compare_digest(digest(token).encode(), (token_hash or "").encode())


def _derive(key: bytes, subject: str) -> str:
    return hmac.new(key, f"v1/{subject}".encode(), "sha256").hexdigest()
