"""The lexicon of column names: every word list from which a column's role is proposed.

Each concept is a private regular expression, defined once. The public patterns are composed of the concepts, and are
all used in the same way: `lexicon.START.matches("SignupDate")`.
"""

import re
from collections.abc import Callable
from typing import Literal

from churnlab.data.name_matching import normalize_case, split_words, to_column_key

type Scope = Literal["word", "last_word", "phrase", "key", "value"]

# The tokens of each scope, with those of "Customer_ID #" as an example.
_TOKENIZERS: dict[Scope, Callable[[str], list[str]]] = {
    "word": split_words,  # "customer" and "id"
    "last_word": lambda name: split_words(name)[-1:],  # "id"
    "phrase": lambda name: [" ".join(split_words(name))],  # "customer id"
    "key": lambda name: [to_column_key(name)],  # "customerid#"
    "value": lambda text: [normalize_case(text)],  # "customer_id #"
}


class NamePattern:
    """The union of the regular expressions `alternatives`, applied to the lower-case tokens that `scope` selects."""

    def __init__(self, scope: Scope, *alternatives: str) -> None:
        self._tokenize = _TOKENIZERS[scope]
        self._regex = re.compile("|".join(alternatives))

    def matches(self, name: str) -> bool:
        """Return whether any token of `name` matches in full."""
        return any(map(self._regex.fullmatch, self._tokenize(name)))


# Identifiers

_UUID = r"id|uuid|guid"
_NUMBER = r"no|nr|num|number|nummer"
_ID_SUFFIX = rf"{_UUID}|{_NUMBER}|key|hash|ref|code|#"
_CUSTOMER = r"customer|cust|client|cliente|kunden?|subscriber|member|user|patient|person|[a-z]*holder|insured"
_ACCOUNT = r"account|acct|household|policy"
_OTHER_PERSON = r"employee|emp|student|driver|donor|guest|player|tenant|borrower"
_ENTITY = rf"{_CUSTOMER}|{_ACCOUNT}|{_OTHER_PERSON}"
_SUBSCRIPTION = r"subscription|membership"

ID_WORD = NamePattern("word", _ID_SUFFIX)
ID_SUFFIX = NamePattern("last_word", _ID_SUFFIX, r".*nummer")
GENERIC_ID = NamePattern("key", _UUID, r"uid|msisdn|cif")
CODE_SUFFIX = NamePattern("last_word", _UUID, r"code|version")
ROW_INDEX = NamePattern("last_word", r"index|row")
ENTITY_ID = NamePattern("key", rf"({_ENTITY})({_ID_SUFFIX})|id({_ENTITY})")
# In order of preference: if a table has both a customer id and an account id, the customer id groups the rows.
ENTITIES = [
    NamePattern("key", rf"({entity})({_ID_SUFFIX}|name)?|id({entity})")
    for entity in (_CUSTOMER, _ACCOUNT, _OTHER_PERSON)
]

# People

_STAFF = r"agent|broker|manager|rep|csm|owner|assign\w+|advis[eo]r|seller|sales\w*|doctor|staff"
_PERSONAL_DATA = rf"(name|nombre|apellido|nom|e?mail|emailaddress|phone|telefon|mobile|tel|fax|iban|ssn)({_NUMBER})?\d?"
_BIRTH = r"\w*(birth|born|bday|geburt|geboorte|naissance|nacimiento)\w*|\w*dob"
_NATIONALITY = r"na[tc]ionalit\w*"

STAFF = NamePattern("word", rf"({_STAFF})s?({_ID_SUFFIX}|name)?", r"(\w+ed)?by")  # also `handled_by`
PERSON_NAME = NamePattern(
    "key", r"(sur|first|last|given|family|middle|full|customer|client|company|account|user|contact|vor|nach)?name"
)
PERSONAL_DATA = NamePattern("key", _PERSONAL_DATA)
PERSONAL_DATA_SUFFIX = NamePattern("key", rf".*{_PERSONAL_DATA}")
BIRTH = NamePattern("word", _BIRTH)
PROTECTED_ATTRIBUTES = {
    "gender": NamePattern("word", r"gender|sexe?o?|(fe)?male|geschlecht|g[eé]nero"),
    "age": NamePattern("word", r"age|aged|âge|alter|edad|idade|senior(citizen)?", _BIRTH),
    "nationality": NamePattern("word", _NATIONALITY, r"citizenship|foreign\w*"),
    "country": NamePattern("word", r"country|geography"),  # often a proxy for nationality
    "ethnicity": NamePattern("word", r"ethnic\w*|race"),
}
# `account_age` is not a person's age.
NON_PERSON = NamePattern("word", _SUBSCRIPTION, r"account|device|equipment|handset|phone|plan|contract|card")

# Locations and other groups of customers

_POSTCODE = r"zip(code)?\d?|.*(zipcode|areacode|postcode|postal(code)?|postleitzahl)|plz"
_REGION = r"city|town|county|country|region|district"
_ORGANIZATION = r"company|employer|firm|org|branch|store|shop"
_PRODUCT = r"product|sku|item|plan|package|tariff|model|device|campaign|coupon|promo\w*|course"

POSTCODE = NamePattern("key", _POSTCODE)
POSTCODE_SUFFIX = NamePattern("last_word", _POSTCODE)
LOCATION = NamePattern("word", _POSTCODE, _REGION, r"post|area|state|location|lat")
# Many customers share one value, even if it is an id or a person's name.
SHARED_ENTITY = NamePattern(
    "word", rf"({_ORGANIZATION}|{_STAFF}|{_PRODUCT}|team|job|title|occupation|role)(id|name|code)?"
)
# Integers under such a name are categorical codes.
NOMINAL = NamePattern(
    "phrase",
    _REGION,
    _ORGANIZATION,
    r"course|agent|department|category|channel",
    rf".*\b(occupation|{_NATIONALITY}|type)",
)

# Dates and periods

_DATE = r"date|datum|fecha|timestamp"
_PERIOD = r"month|period|week|quarter|monat|mois"
_SNAPSHOT = r"snapshot|as ?of|stichtag"
_SIGNUP = r"signup\w*|start\w*|\w*join\w*|onboard\w*"
# Wider than _SIGNUP, for dates only: `tickets_opened` and `orders_created` are activity counts.
_START = (
    rf"{_SIGNUP}|sign(ed)?|begin\w*|creat\w*|regist\w*|open\w*|activat\w*|enrol\w*|hire\w*|subscribed|acqui\w*"
    r"|inception|eintritt\w*|anmeld\w*|alta|inscri\w*"
)
_RECENT = r"last|latest|prev\w*|recent\w*|letzte\w*"

# `signup_date` and `created_at`, but not `salary_at_signup` or `spend_to_date`.
DATE = NamePattern(
    "phrase",
    rf"(?!.*\b(to|at|on) )(.*({_DATE})\b.*|.*\b(at|on|since|dob|joined|created|opened)|sign ?up"
    r"|(first|last) ?(log ?in|seen|active|activity|visit|contact))",
)
EVENT_TIME = NamePattern("key", rf".*({_DATE}|time|created|occurred).*", r"ts|day")
PERIOD = NamePattern("phrase", rf"((calendar|billing|year) ?)?({_PERIOD})( ?(date|start|end))?")
SNAPSHOT = NamePattern("phrase", rf"({_SNAPSHOT}|report|observation|extract|export|ref|run|cut ?off|scoring).*")
# Any column that can order one customer's rows in time.
TIME_INDEX = NamePattern("key", rf".*({_DATE}|{_PERIOD}|{_SNAPSHOT}|year|tenure).*")
START = NamePattern("word", _START, r"since|from|first|cohort")
START_SUBSTRING = NamePattern("phrase", rf".*({_START}|since).*")  # also `datecreated`
PAST = NamePattern("word", _RECENT, r"last\w+")
FUTURE = NamePattern("word", r"ends?|expir\w*|renew\w*|due|next|until|valid|matur\w*|planned|scheduled|ablauf\w*")
TENURE = NamePattern(
    "phrase",
    rf".*(tenure|lifetime|seniority|as a customer|(since|after) ({_START})).*",
    rf".*(account|customer for|{_SUBSCRIPTION}) (age|length|days|months).*",
    r".*(days|weeks|months|years|time) (\w+ )?(service|active|company|customer|member|subscribed|book).*",
)

# Churn and status. These concepts are word stems.

_CHURNED = r"churn|left|leav|exit|cancel|attrit|lost|lapsed|closed|terminat|ina[ck]ti[vf]|resigned|quit"
_RETAINED = r"stay|retain|retention|a[ck]ti[vfe]|exist|current|renew|loyal|remain|kept|alive|surviv|still"
# For names only: as a value, `baja` means "low".
_CHURNED_IN_NAMES = (
    r"drop(ped|out|off|$)|unsub|deactivat|disconnect|discontinu|abb?andon|withdr[ae]w|depart(ed|ure)"
    r"|defect(ed|ion|or)|laps|resign|expired|ended|gone$|loss$|turnover|surrender"
    r"|storn|ausgetreten|austritt|abgang|verlassen|verloren|fluktuation"  # German
    r"|r[eé]sili([eé]e?s?$|ation)|d[eé]sabonn|d[eé]sinscri|d[eé]part$|partie?$|perdu|ann?ul"  # French
    r"|baja$|fuga|deser[ct]|perdid|evas[aã]o|desist|saiu"  # Spanish, Portuguese
    r"|disdett|cessat|opgezegd|opzeg|vertrokken|verloop|uitstroom"  # Italian, Dutch
    r"|avhopp|rezygn|terk$|отток|уш[её]л"  # Swedish, Polish, Turkish, Russian
)
_CHURNED_IN_COMPOUNDS = r"churn|cancel|attrit|k(ü|ue?)ndig|ab(ge)?wander|流失|解約|解约|退会|離反|이탈|해지"
_CHURN_TARGET = rf"(is|has|was|will|did|customer)?({_CHURNED}|{_CHURNED_IN_NAMES}).*|.*({_CHURNED_IN_COMPOUNDS}).*"
_NEGATION = r"not?|non|never|without|nicht|keine?|niet|geen|pas|sans|sin|n[aã]o|sem|не|нет|未|非|不|미"
_STATUS = r"status|standing|state$"

CHURNED = NamePattern("word", rf"({_CHURNED}).*")
CHURNED_VALUE = NamePattern("value", rf"({_CHURNED}).*")
RETAINED = NamePattern("word", rf"({_RETAINED}).*")
RETAINED_VALUE = NamePattern("value", rf"({_RETAINED}).*")
END = NamePattern("word", rf"({_CHURNED}|end|clos|termin).*")
CHURN_TARGET = NamePattern("word", _CHURN_TARGET)
NEGATION = NamePattern("word", _NEGATION)
NEGATED_CHURN_TARGET = NamePattern("word", rf"(is|has|did)?(un|{_NEGATION})({_CHURN_TARGET})")
# By convention, 1 is the event under these names.
GENERIC_TARGET = NamePattern("key", r"(y|labels?|target)+(train|test|val|true|flag|var(iable)?)?\d*")
TARGET_STOP_WORD = NamePattern("word", r"label|flag|value|status|customer|target|class|months?|days|next")
STATUS = NamePattern("phrase", rf".*({_STATUS}).*", r"(is ?)?a[ck]ti(ve|v|f)")
CUSTOMER_STATUS = NamePattern("key", rf"({_CUSTOMER}|{_ACCOUNT}|{_SUBSCRIPTION})?({_STATUS})")

# Amounts and activity

_PERCENT = r"pct|percent"
_AVERAGE = r"avg|average|mean"
_EVENT_TYPE = r"event|type|kind|action|activity|category"

PERCENT = NamePattern("value", rf".*({_PERCENT}|%).*")
AMOUNT = NamePattern(
    "word",
    _PERCENT,
    _AVERAGE,
    r"n|num|count|total|sum|amount|qty|quantity|size|age|length|duration|time|tenure|frequency",
    r"(second|minute|hour|day|night|week|month|year)(s|ly)?|mins?|[kmgt]b",
    r"(price|charge|fee|cost|bill|rate|limit|value|score|grade|point|seat|unit|call|payment)s?",
    r"income|salary|balance|revenue|spend|premium|rent|mrr|arr|arpu|credit|speed",
)
# Numeric columns of an event log whose sum has no meaning.
NON_ADDITIVE = NamePattern("key", _PERIOD, r"year|day|hour|lat(itude)?|lon(gitude)?|age")
ACTIVITY = NamePattern(
    "word",
    _AVERAGE,
    _RECENT,
    r"tenure|cumulative|lifetime|ltv|clv|ytd|since|past|trend|\d+[dmw]|usage|used|balance|activ(e|ity)",
    r"(login|minute|session|visit|ticket|call|complaint|order|purchase|event|error|payment|invoice)s",
)
FIXED_AT_SIGNUP = NamePattern("word", _SIGNUP, r"first|initial|included|allowed|limit|quota")
EVENT_TYPE_SUBSTRING = NamePattern("key", rf".*({_EVENT_TYPE}).*")
# `agent_action` and `event_name` hold event types, whereas `event_owner` only mentions them.
EVENT_TYPE = NamePattern("key", rf".*({_EVENT_TYPE})s?(name|id|code|label|description|taken)?")
