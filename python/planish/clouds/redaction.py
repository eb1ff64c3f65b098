"""Takes what could grant access out of a text that came from a service or its client."""

import re

_SECRETS = re.compile(
    r"""
      (?<=\?) [^\s'"]*=[^\s'"]*                                 # the query that signs an address
    | \b A[KS]IA [A-Z0-9]{16} \b                                # the id of an AWS key
    | \b [\w-]* (token|signature|credential|secret_access_key) \ ?[=:]\ ? [^\s'",]{8,}
    | \b (token|bearer) \ [\w.+/=-]{20,}                        # the value of an Authorization header
    """,
    re.IGNORECASE | re.VERBOSE,
)


def redact(text: str) -> str:
    return _SECRETS.sub("[hidden]", text)
