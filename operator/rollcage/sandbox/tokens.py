"""Each attempt's token, derived from its namespace's key. The pod holds only a hash of it."""

import hashlib
import hmac


def derive(key: bytes, episode_uid: str, attempt: int) -> str:
    return hmac.new(key, f"v1/{episode_uid}/{attempt}".encode(), "sha256").hexdigest()


def digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
