"""Real models, and the script that records emmeans' answers for them.

Run with: PYTHONPATH=tests python -m data.emmeans

R needs the emmeans and sandwich packages.
"""

import io
import json
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
from problems import real

import boxdiag as bd

ANSWERS = Path(__file__).with_suffix(".json")


class Case(NamedTuple):
    source: str
    formula: str
    variable: str
    by: str | None = None
    weights: str | None = None
    errors: str = "nonrobust"  # or a column to cluster by

    def data(self):
        """Less the first five rows, which unbalances any design."""
        return real(*self.source.split("::"))[5:].rename(
            columns=lambda x: x.replace(".", "_")
        )

    def fit(self):
        weights = 1 if self.weights is None else self.weights
        model = bd.wls(self.formula, self.data(), weights=weights)
        if self.errors in ("nonrobust", "HC1", "HC3"):
            return model.fit(cov_type=self.errors)
        return model.fit(cov_type="cluster", cov_kwds={"groups": self.errors})


CASES = {
    "warpbreaks": Case("datasets::warpbreaks", "breaks ~ wool * tension", "tension"),
    "oats": Case("MASS::oats", "Y ~ B + V * N", "V", by="N"),
    "mtcars": Case("datasets::mtcars", "mpg ~ C(cyl) * wt + am + hp", "cyl"),
    "iris": Case(
        "datasets::iris",
        "Sepal_Length ~ Species * np.log(Petal_Length)",
        "Species",
        errors="HC3",
    ),
    "wages": Case(
        "AER::CPS1985",
        "np.log(wage) ~ gender * occupation + age + I(age ** 2)",
        "gender",
        errors="HC1",
    ),
    "schools": Case(
        "AER::CASchools",
        "read ~ grades * income + english",
        "grades",
        weights="students",
    ),
    "chicks": Case(
        "datasets::ChickWeight", "weight ~ C(Diet) * Time", "Diet", errors="Chick"
    ),
    "trial": Case(
        "medicaldata::opt", "V5_PD_avg ~ Group * Clinic + Group * BL_PD_avg", "Group"
    ),
    "prestige": Case(
        "carData::Prestige",
        "prestige ~ type * np.log(income) + education",
        "income",
        by="type",
        errors="HC3",
    ),
    "salaries": Case(
        "carData::Salaries",
        "salary ~ rank * yrs_service + I(yrs_service ** 2) + sex",
        "yrs_service",
        weights="yrs_since_phd",
    ),
    "teeth": Case(
        "datasets::ToothGrowth", "len ~ supp * (dose + I(dose ** 2))", "dose", by="supp"
    ),
    "houses": Case(
        "AER::HousePrices",
        "price ~ lotsize * aircon * prefer + stories",
        "lotsize",
        weights="bedrooms",
        errors="HC1",
    ),
}
SLOPES = {"prestige", "salaries", "teeth", "houses"}


def from_r(name, case):
    """The estimates and standard errors, by the variable and then by group."""
    formula = (
        case.formula.replace("np.", "").replace("C(", "factor(").replace("**", "^")
    )
    vcov = {"nonrobust": "vcov(m)"} | {
        x: f"sandwich::vcovHC(m, '{x}')" for x in ("HC1", "HC3")
    }
    vcov = vcov.get(case.errors, f"sandwich::vcovCL(m, d${case.errors}, 'HC1')")
    specs = [x for x in (case.by, case.variable * (name not in SLOPES)) if x]
    call = f"emmeans(m, ~ {' * '.join(specs)}"
    if name in SLOPES:
        call = f"emtrends(m, ~ {case.by or 1}, '{case.variable}', delta.var = 1e-6"
    code = f"""d <- read.csv(file('stdin'))
        m <- lm({formula}, d, weights = {case.weights or "NULL"})
        found <- summary(emmeans::{call}, vcov. = {vcov}))
        at <- match('SE', names(found))
        write.table(found[at - 1:0], row.names = FALSE, col.names = FALSE)"""
    text = (
        case.data()
        .replace(r"^\s*$", np.nan, regex=True)
        .to_csv(index=False, na_rep="NA")
    )
    done = subprocess.run(
        ["Rscript", "-e", code], input=text, capture_output=True, text=True, check=True
    )
    return np.loadtxt(io.StringIO(done.stdout), ndmin=2).T.tolist()


if __name__ == "__main__":
    lines = (f'  "{k}": {json.dumps(from_r(k, x))}' for k, x in CASES.items())
    ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
