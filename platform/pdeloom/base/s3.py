"""S3 clients: one that waits out an outage, and one that gives its verdict at once."""

import asyncio
import errno
import os
import time
from typing import Any
from urllib.parse import urlsplit

from aiohttp import ClientPayloadError
from botocore.exceptions import ConnectionError as BotoConnectionError
from botocore.exceptions import HTTPClientError
from fsspec.asyn import sync_wrapper
from s3fs import S3FileSystem, add_retryable_error

from pdeloom.base.outage import PATIENCE_SECONDS, outage
from pdeloom.base.storage import redact

# A reply that breaks off halfway is asked for again.
add_retryable_error(ClientPayloadError)


class _PatientS3(S3FileSystem):
    # botocore's retries share a quota, which one batch of parallel reads uses up in an outage.
    async def _call_s3(self, *arguments: Any, **options: Any) -> Any:
        began, pause = time.monotonic(), 0.25
        while True:
            try:
                reply = await super()._call_s3(*arguments, **options)
            except Exception as error:
                if not _is_passing(error):
                    raise
                waited, cause = time.monotonic() - began, redact(str(error))[:200]
                if waited > PATIENCE_SECONDS or outage.abandoned.is_set():
                    raise OSError(
                        errno.EIO, f"S3 has not answered for {waited:.0f} s ({cause})"
                    ) from None
                outage.goes_on(waited, cause)
            else:
                outage.is_over()
                return reply
            await asyncio.sleep(pause)
            pause = min(2 * pause, 2)

    # Open files call this, which the base class has tied to its own `_call_s3`.
    call_s3 = sync_wrapper(_call_s3)


def patient_s3() -> S3FileSystem:
    return _client(_PatientS3, max_pool_connections=32, connect_timeout=5, read_timeout=15)


def probe(path: str) -> None:
    """Raise unless the bucket exists and lets us list this folder."""
    fs = _client(S3FileSystem, connect_timeout=3, read_timeout=5)
    fs.retries = 1
    bucket, _, prefix = path.partition("/")
    fs.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, MaxKeys=1)


def _client(kind: type[S3FileSystem], **config: Any) -> S3FileSystem:
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if urlsplit(endpoint or "").hostname in ("127.0.0.1", "localhost"):
        # A store on this machine never takes credentials from a cloud's metadata service.
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    config["retries"] = {"total_max_attempts": 1}
    return kind(endpoint_url=endpoint, config_kwargs=config, use_listings_cache=False)


def _is_passing(error: Exception) -> bool:
    if isinstance(error, BotoConnectionError | HTTPClientError | ConnectionError | TimeoutError):
        return True
    response = getattr(error.__cause__, "response", None) or {}
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    return bool(status >= 500 or status in (408, 429))
