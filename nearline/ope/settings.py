"""The choices that an evaluation offers."""

from typing import get_args, get_type_hints

from trainers.settings import BanditSettings

POLICY_NAMES = (*get_args(get_type_hints(BanditSettings)["policy"]), "model")
# The items on offer to an impression are all those of its log, of its day, or of its slate.
AMONG = ("log", "day", "slate")
