"""The numbers of the loyalty score, and the tiers."""

import re
from decimal import Decimal
from typing import Annotated, Any, Final, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from subjob.configuration.sections import KeySuffix

REMOVED: Final = "none"  # in place of a tier's lowest score
MAX_TIERS = 100
MAX_TIER_LENGTH = 10
# The datamart's row for buyers with no tier, the workbook's other sheets, and a name that Excel reserves.
_RESERVED_TIER_NAMES = ("NONE", "SUMMARY", "MOVERS", "WARNINGS", "HISTORY")


def _parse_lowest_score(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if value.lower() == REMOVED:
        return REMOVED
    if not re.fullmatch(r"[-+]?[0-9]{1,9}", value):
        raise ValueError(f"it must be a whole number with no separators, or {REMOVED} to remove the tier")
    return int(value)


LowestScore = Annotated[int | Literal["none"], BeforeValidator(_parse_lowest_score)]


class Rules(BaseModel):
    """How a customer's spending and refunds become a score and a tier."""

    model_config = ConfigDict(frozen=True)

    base_score: int = Field(100, ge=0, le=1_000_000, description="The points that everyone starts with.")
    ltv_threshold: Decimal = Field(
        Decimal(10_000_000), ge=0, le=10**15, description="Spending above this earns the bonus."
    )
    ltv_bonus: int = Field(100, ge=0, le=1_000_000, description="Points added for high spending.")
    refund_threshold: Decimal = Field(
        Decimal("0.20"), ge=0, le=1, description="A refund rate above this costs the penalty."
    )
    refund_penalty: int = Field(50, ge=0, le=1_000_000, description="Points taken for many refunds.")
    promotion_factor: Decimal = Field(
        Decimal("1.2"), gt=0, le=100, description="Multiplies the score on a promotion day."
    )
    gold_from: LowestScore = Field(150, description="The lowest GOLD score. none removes the tier.")
    silver_from: LowestScore = Field(100, description="The lowest SILVER score. none removes the tier.")
    bronze_from: LowestScore | None = Field(
        None, description="The lowest BRONZE score. none removes the tier. Default: below all other tiers."
    )
    other_tiers: Annotated[dict[str, LowestScore], KeySuffix("_from")] = Field(
        {}, description='More tiers, each with its lowest score, such as {"platinum": 200}.'
    )

    @property
    def tiers(self) -> list[str]:
        """The names of the tiers, best first. The last one takes every score that reaches no other."""
        scores = self.lowest_scores
        names = sorted(scores, key=scores.__getitem__, reverse=True)
        return [*names, "BRONZE"] if self.bronze_from is None else names

    @property
    def lowest_scores(self) -> dict[str, int]:
        standard_scores = {"gold": self.gold_from, "silver": self.silver_from, "bronze": self.bronze_from}
        scores = standard_scores | self.other_tiers
        return {name.upper(): score for name, score in scores.items() if isinstance(score, int)}

    @model_validator(mode="after")
    def _check_tiers(self) -> Self:
        used_names = {"GOLD", "SILVER", "BRONZE"}
        for name in map(str.upper, self.other_tiers):
            if not re.fullmatch(rf"\w{{1,{MAX_TIER_LENGTH}}}", name):
                raise ValueError(f"a tier's name has 1 to {MAX_TIER_LENGTH} letters or digits, unlike {name}")
            if name in used_names or name in _RESERVED_TIER_NAMES:
                raise ValueError(f"the name {name} is already in use, so another tier can't have it")
            used_names.add(name)
        scores = self.lowest_scores
        if {"GOLD", "SILVER"} <= scores.keys() and scores["GOLD"] <= scores["SILVER"]:
            raise ValueError("gold_from must be above silver_from")
        name_by_score: dict[int, str] = {}
        for name, score in scores.items():
            if (other_name := name_by_score.setdefault(score, name)) != name:
                raise ValueError(
                    f"{other_name} and {name} both start at {score}. Change one of them, "
                    f"or remove one with rules.{other_name.lower()}_from={REMOVED}"
                )
        if not 1 <= len(self.tiers) <= MAX_TIERS:
            raise ValueError(f"there must be from 1 to {MAX_TIERS} tiers")
        return self


class RunRules(Rules):
    """The rules that one run used, as the warehouse stores them."""

    score_function: str | None = None  # the custom functions, from `build_function_label`
    rates_function: str | None = None

    @property
    def rates_source(self) -> str:
        return (
            f"the function {self.rates_function.split()[0]}" if self.rates_function else "the Logistics API"
        )
