"""Finds personal data and secrets in text.

Each pattern starts at a token's edge or has a bounded length, which keeps the search linear.
"""

import base64
import ipaddress
import re
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

Match = re.Match[str]


class Finding(NamedTuple):
    kind: str
    start: int
    end: int


class _Rule(NamedTuple):
    kind: str
    hint: str
    """A cheap pattern that any text with a match also has."""
    pattern: str
    """What is found is its first group that matched, if it has any."""
    confirm: Callable[[Match], bool] = bool


def _digits(text: str) -> str:
    return re.sub(r"\D", "", text)


def _before(found: Match, words: str) -> bool:
    return bool(re.search(words, found.string[max(0, found.start() - 32) : found.start()], re.IGNORECASE))


def _is_email(found: Match) -> bool:
    file_name = found[0].lower().endswith((".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp"))
    return not (file_name or found[0].startswith(("git@", "name@")) or _before(found, r"://[^\s/]*\Z"))


_CARD = re.compile(
    r"4\d{12}(?:\d{3}){0,2}|(?:5[1-5]|2[2-7])\d{14}|3[47]\d{13}|3(?:0[0-5]|[689]\d)\d{11}|(?:6[0245]|35)\d{14,17}"
    r"|(?:1800|2131)\d{11}|(?:5018|5020|5038|5893|6304|6759|676[1-3])\d{8,15}"  # Older JCB, and Maestro.
)


def _is_card(found: Match) -> bool:
    """One number in ten passes the checksum, so it also needs an issuer's prefix or a word such as "card"."""
    digits = _digits(found[0])
    doubled = (sum(divmod(int(digit) * (1 + place % 2), 10)) for place, digit in enumerate(reversed(digits)))
    named = r"(?:(?<!gift )card|\bcc|\bvisa|\bamex|\bmaestro)\b(?:(?!order|\bid\b|ref)\D)*\Z"
    return sum(doubled) % 10 == 0 and (bool(_CARD.fullmatch(digits)) or _before(found, named))


def _is_iban(found: Match) -> bool:
    """A word in capitals after the number looks like one more group, so each group may be the last."""
    groups = found[0].split(" ")
    ibans = ("".join(groups[:count]) for count in range(1, len(groups) + 1))
    return any(
        len(iban) >= 15 and int("".join(str(int(each, 36)) for each in iban[4:] + iban[:4])) % 97 == 1
        for iban in ibans
    )


def _is_ssn(found: Match) -> bool:
    digits = _digits(found[0])
    issued = (
        digits[:3] not in ("000", "666") and digits[0] != "9" and digits[3:5] != "00" and digits[5:] != "0000"
    )
    return issued and (found[0].count("-") == 2 or _before(found, r"ssn|social"))


_PHONE_LABEL = re.compile(r"(?i) ?[-(]? ?(?:office|fax|mobile|cell|home|work)(?:\)| ?[\n,;|\\]|\Z)")


def _is_phone(found: Match) -> bool:
    text, count = found[0], len(_digits(found[0]))
    if re.fullmatch(r"[+]?\d+\.\d+|\d{4}-\d\d-\d\d.*|\d{1,3}(?:\.\d{1,3}){3}", text):
        return False
    if text.startswith("+"):
        return 9 <= count <= 15 and text[1] != "0"
    introduced = (
        r"(?:phone|mobile|\b(?:cell|tel|fax|whatsapp|sms|landline)\b|\bdesk:"
        r"|\b(?:call|text|reach)\b.* (?:at|on)\b)\D*\Z"
        r"|\b(?:(?:call\w*|ring|contact\w*|answering)\b.* (?:at|on)"
        r"|messages? (?:to|on)(?: my \w+)?|call|dial) \Z"
    )
    national = re.fullmatch(r"0[1-9]\d{0,3}(?: \d{2,6}){1,4}", text) and count in (10, 11)
    labelled = _PHONE_LABEL.match(found.string, found.end())
    return bool(national) or (7 <= count <= 12 and bool(labelled or _before(found, introduced)))


_NOT_PUBLIC = re.compile(
    r"(?i)(?:0|10|127|169\.254|172\.(?:1[6-9]|2\d|3[01])|192\.168|22[4-9]|2[3-5]\d)\.|(?:0*|f\w{3}):"
)


def _is_public_address(found: Match) -> bool:
    try:
        ipaddress.ip_address(found[0])
    except ValueError:
        return False
    return not _NOT_PUBLIC.match(found[0]) and not _before(
        found, r"(?:version|release|section|clause|build|firmware|dns|==)\D*\Z"
    )


def _is_jwt(found: Match) -> bool:
    header = found[0].partition(".")[0]
    return b'"alg"' in base64.urlsafe_b64decode(header[: len(header) // 4 * 4])


_PLACEHOLDER = re.compile(r"(?i)your|example|placeholder|redacted|change.?me|xxxx|\*\*\*|\.\.\.|^[<\[{$%]")


def _is_random(found: Match) -> bool:
    value = found[found.lastindex or 0]
    return (
        not _PLACEHOLDER.search(value)
        and len(set(value)) > 5
        and bool(re.search(r"\d|[a-z][A-Z].*[a-z][A-Z]", value))
    )


def _is_password(found: Match) -> bool:
    value = found[1]
    is_code = re.search(r"[(\[]|^[a-z_]+\.[a-z_.]+$", value)
    return not (is_code or _PLACEHOLDER.search(value)) and bool(re.search(r"[\d!@#$%^&*]", value))


def _is_url_password(found: Match) -> bool:
    return not _PLACEHOLDER.search(found[1]) and found[1].lower() not in ("pass", "password", "pwd", "secret")


_KEY_PREFIXES = (
    "sk-|[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|xapp-|hf_|gsk_|xai-|pplx-|r8_"
    r"|npm_|pypi-|dapi|shpat_|dop_v1_|lsv2_|AIza|ya29\.|SG\."
)
_ASSIGNED = r"""["'`*]{0,3}(?: is:?| ?[:=]) ?["'`*]{0,3} ?"""
_START, _END = r"(?<![\w.+-])", r"(?![\w-]|\.\d)"
_PHONE_END = rf"(?:{_END}|(?=x\d|-(?i:office|fax|mobile|cell)\b))"
_IPV6 = r"(?i:[23][\da-f]{3}(?::[\da-f]{0,4}){2,7}|[\da-f]{3,4}(?::[\da-f]{1,4}){7}(?!:\w))"

# Where two findings overlap, the one from the earlier rule stands.
_RULES = (
    _Rule(
        "private_key",
        "PRIVATE KEY",
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
        r"(?:[\w+/=:,.\\\s]|-(?!-))*+(?:-----END [A-Z ]{1,40}-----)?",
        lambda found: bool(re.search(r"[A-Za-z0-9+/]{32}", found[0])),
    ),
    _Rule("jwt", "eyJ", r"(?<![\w-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]{8,}", _is_jwt),
    _Rule(
        "api_key", _KEY_PREFIXES, rf"(?<![\w-])(?:{_KEY_PREFIXES})[\w-]{{20,}}(?:\.[\w-]{{20,}})?", _is_random
    ),
    _Rule(
        "api_key", "/services/T", r"hooks\.slack\.\w{2,8}/services/T\w{6,12}/B\w{6,12}/(\w{20,})", _is_random
    ),
    _Rule("api_key", "A[KS]IA", r"(?<!\w)A[KS]IA[A-Z0-9]{16}(?!\w)"),
    _Rule(
        "api_key",
        "(?i)key|secret|token|bearer|basic",
        rf"(?i:(?:(?:api|access|account|secret)[ _-]?key|secret|(?<!page.)(?<!page)(?<!next.)(?<!next)token)"
        rf"{_ASSIGNED}|bearer |authorization: basic )"
        r"([\w+/=.~-]{16,512})",
        _is_random,
    ),
    _Rule("password", "://", r"://[^\s:/@]{0,64}:([^\s/@]{3,128})@", _is_url_password),
    _Rule(
        "password",
        "(?i)passw|pwd",
        rf"""(?i:passw(?:or)?d|pwd){_ASSIGNED}([^\s"'`,;]{{6,128}})""",
        _is_password,
    ),
    _Rule("email", "@", r"(?<![\w.%+-])[\w.%+-]++@(?:[A-Za-z0-9-]{1,63}\.){1,8}[A-Za-z]{2,24}", _is_email),
    _Rule(
        "iban",
        r"[A-Z]{2}\d\d",
        r"(?<!\w)[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?(?!\w)",
        _is_iban,
    ),
    _Rule("iban", "(?i)iban", r"(?<!\w)[a-z]{2}\d\d[a-z0-9]{11,30}(?!\w)", _is_iban),
    _Rule(
        "credit_card",
        r"\d{4}",
        rf"{_START}(?:\d{{12,19}}|[1-6]\d{{3}}(?:[ -]\d{{6}}[ -]\d{{4,5}}"
        rf"|(?:[ .-]\d{{4}}){{2}}(?:[ .-]\d{{3,4}})?+)){_END}",
        _is_card,
    ),
    _Rule("us_ssn", r"\d{4}", rf"{_START}\d{{3}}[ -]?\d\d[ -]?\d{{4}}{_END}", _is_ssn),
    _Rule(
        "ip_address",
        r"\d\.\d|:[\da-fA-F:]",
        rf"{_START}(?:\d{{1,3}}(?:\.\d{{1,3}}){{3}}|(?<!:)(?:{_IPV6})){_END}",
        _is_public_address,
    ),
    _Rule(
        "phone",
        r"\d{4}",
        rf"{_START}(?:(?:\+|00)?1[ .-]?)?(?:\([2-9]\d\d\) ?|[2-9]\d\d[.-])\d{{3}}[ .-]\d{{4}}{_PHONE_END}",
    ),
    _Rule("phone", r"\d\d", rf"{_START}\+?\(?\d(?:[ .()-]{{0,2}}\d){{6,14}}{_PHONE_END}", _is_phone),
)

# ASCII, because Chinese and Japanese put no space between a word and an address or a number.
_COMPILED = [(rule, re.compile(rule.hint, re.ASCII), re.compile(rule.pattern, re.ASCII)) for rule in _RULES]

KINDS = tuple(sorted({rule.kind for rule in _RULES}))


def find_sensitive(text: str, kinds: Collection[str] = KINDS) -> Iterator[Finding]:
    """In order of position, and never overlapping."""
    findings = []
    taken = bytearray(len(text))
    for rule, hint, pattern in _COMPILED:
        if rule.kind in kinds and hint.search(text):
            for found in pattern.finditer(text):
                start, end = found.span(found.lastindex or 0)
                if taken.find(1, start, end) < 0 and rule.confirm(found):
                    taken[start:end] = b"\1" * (end - start)
                    findings.append(Finding(rule.kind, start, end))
    return iter(sorted(findings, key=lambda finding: finding.start))
