"""Secrets made up at run time, so that no scanner finds one in the repository."""

import base64
import random
import re
import string

_ALPHABETS = {
    "mixed": string.ascii_letters + string.digits,
    "upper": string.ascii_uppercase + "234567",
    "hex": "0123456789abcdef",
    "digits": string.digits,
}


def with_secrets(template):
    """`<<mixed:24>>` becomes random characters, `<<jwt>>` a token, and `<<>>` nothing."""
    chance = random.Random(template)
    header = base64.urlsafe_b64encode(b'{"alg":"HS256","typ":"JWT"}').decode()
    text = template.replace("<<jwt>>", f"{header}.<<mixed:40>>.<<mixed:43>>").replace("<<>>", "")
    return re.sub(r"<<(\w+):(\d+)>>", lambda m: "".join(chance.choices(_ALPHABETS[m[1]], k=int(m[2]))), text)
