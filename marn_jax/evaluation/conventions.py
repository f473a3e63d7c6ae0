"""The ways in which public evaluators differ, by name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Convention:
    # With k = floor(n x FPIR) false alarms allowed, the best threshold is the (k+1)-th highest
    # unmated score. IJB-S's and InsightFace's evaluators take the k-th, and so spare one.
    spare_alarms: int = 0
    ranks_within_parts: bool = False

    def described(self) -> dict[str, str]:
        best = "the best true rate whose false rate is at most the target"
        return {
            "score": "cosine, unless the method defines its own",
            "ties": "count as misses",
            "empty templates": "stay in the denominator as misses",
            "TAR": best,
            "EER": "where the ROC, drawn with straight lines, has FAR equal to FRR",
            "TPIR": "above the floor(n x FPIR)-th highest unmated score"
            if self.spare_alarms
            else best,
            "closed set": "ranks in "
            + (
                "the mate's half of the gallery" if self.ranks_within_parts else "the whole gallery"
            ),
            "open set": "mean over the gallery's two halves",
        }


CONVENTIONS = {
    "strict": Convention(),
    "ijbs": Convention(spare_alarms=1),
    "insightface": Convention(spare_alarms=1, ranks_within_parts=True),
}
