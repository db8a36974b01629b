"""Stable names and seeds from settings."""

import hashlib


def digest(*key: object) -> str:
    return hashlib.blake2b(repr(key).encode(), digest_size=7).hexdigest()


def derive_seed(*key: object) -> int:
    return int(digest(*key), 16)
