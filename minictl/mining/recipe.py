"""Every hyper-parameter of mining. They are the same for all data; docs/method.md gives the reasons."""

from typing import Literal

from msgspec import Struct

Quality = Literal["fast", "balanced", "best"]


class Recipe(Struct, frozen=True):
    # Tiles.
    tile_overlap: float = 0.2
    level_step: int = 4  # from one grid's side to the next one's
    well_seen: float = 1 / 16  # of a view's side: a box this large is learnt from that view
    seam_margin: float = 0.01  # of a view's side: a box this near to an edge is cut by it

    # Fitting the starter's head. A class's shots weigh 1 in all.
    fit_images: int = 64  # the sample of the pool that gives the whitening, the background and the guesses
    ridge: float = 8.0
    l2: float = 5e-3  # over the number of classes
    background_boxes: int = 3000
    background_weight: float = 3.0  # for each class
    near_best_iou: float = 0.8  # a shot's positive is among the proposals within this share of the best IoU
    part_iou: float = 0.35  # a part or a surrounding overlaps its object less than this,
    part_inside: float = 0.7  # and either lies this much inside it
    surrounding_covers: float = 0.8  # or covers this much of it
    parts_per_object: int = 24
    most_rows: int = 15_000  # the parts, or patches, of all objects together: those of many are thinned out

    # Further fits, which also learn from the last one's best guesses.
    guess_rounds: int = 2
    guesses_per_class: int = 15
    guess_floor: float = 0.42  # or an absent class would teach itself its own false alarms
    guess_floor_relief: float = 0.5  # the floor is lower by this share over the number of shots
    guess_share_of_best: float = 0.5
    likely_object: float = 0.25  # from this score a find is no background, even if it is no guess

    # The second look.
    patches_per_object: int = 20
    patch_l2: float = 5e-3
    usual_size_spread: float = 0.35  # in the logarithm of a side. It stands in for that of a few examples
    finds_per_view: int = 20
    nearest_finds: int = 10
    temperature: float = 2.0  # spreads the scores as Eq. 4's root does
    least_score: float = 0.03
    anchoring: float = 0.75  # how far a class's logits are shifted to bring its shots' to the usual one
    usual_shot_logit: float = 1.8
    most_shift: float = 2.0

    # Learning from the review.
    accepted_weight: float = 0.1  # half as much as one of five shots: it may be loose
    rejected_weight: float = 0.1
    taste_in_cues: float = 0.12  # the prior deviation of what a review adds to a logit for a cue's deviation,
    taste_in_shapes: float = 0.5  # and for a shape
    folds: int = 5  # a reviewed box is judged by a starter that has not learnt from it

    # The refiner of boxes, which learns after a review.
    refine_from: int = 20  # accepted boxes
    refiner_views: int = 256  # the most that it learns from
    refiner_steps: int = 250
    refiner_rate: float = 8e-3
    views_a_step: int = 8
    boxes_a_view: int = 12
    shake: float = 0.15  # the deviation of a training box's edges, in units of its side
    weighs_from: float = 0.15  # the score from which a find has any weight,
    weighs_fully: float = 0.7  # and from which it has that of an accepted box
    refiner_share: float = 0.4  # of the way from a proposal to where the refiner would put it
    misfit_penalty: float = 1.25  # how far a box that it would move much loses score
    usual_misfit: float = 0.08  # the mean offset that costs nothing

    # From scores to candidates.
    score_floor: float = 0.03
    least_cosine: float = 0.15  # a class that fills the pool whitens to almost 0, and must not be vetoed
    nms_iou: float = 0.4
    nesting_penalty: float = 0.15
    most_nesting: float = 0.98  # so that a box inside another keeps some score
    vote_iou: float = 0.45  # from which a proposal has a say in a kept box's edges
    vote_power: float = 4  # of its score. With 0 nobody votes
    rival_iou: float = 0.6  # from which boxes of two classes compete
    same_box_iou: float = 0.7  # a candidate this close to a label of another class is that object

    # The default threshold.
    cut: float = 0.34  # for a class with one confident candidate an image
    confident: float = 0.4
    rarity_exponent: float = 0.16
    highest_cut: float = 0.6
    cut_relief: float = 0.3  # `cut`, `confident` and `highest_cut` are lower by this over the number of shots


class Effort(Struct, frozen=True):
    """What a --quality stands for."""

    detail: float  # the side of the encoders' input, over their usual one
    objects_across: int  # about so many of the smallest class fit across a tile
    least_tile: int  # in pixels


RECIPE = Recipe()
PAPER_RECIPE = Recipe(score_floor=0.05, least_cosine=0, nms_iou=0.5, vote_power=0, nesting_penalty=0)
EFFORTS: dict[Quality, Effort] = {
    "fast": Effort(0.55, 36, 512),
    "balanced": Effort(1, 18, 256),
    "best": Effort(1, 9, 128),
}

# What each cue of the second look adds to a box's logit. benchmarks/cue_weights.py fits such weights.
CUE_WEIGHTS = {
    "score": 0.98, "logit": 0.57, "best_in_view": -1.78,
    "cover": -2.33, "log_cover": 0.95, "cover_of_centre": 1.42, "spill": -2.44,
    "too_small": -0.47, "too_large": -0.16,
    "name": 0.7, "like_finds": 2.2, "like_examples": -2.02,
    "support": 0.53, "agreement": 1.24, "like_neighbours": 0.92,
}  # fmt: skip
CUE_BIAS = 2.36  # it is set, and the name's weight raised, for the default threshold and for absent classes
# Accepted boxes make the classifier of patches better, so a review adds up to this to its cues and the bias.
REVIEWED_WEIGHTS = {"log_cover": 0.4, "cover_of_centre": 0.8, "spill": 0.5}
REVIEWED_BIAS = -0.4
WELL_REVIEWED = 8  # accepted boxes a class, on average

# The default threshold for a trained model, with Eq. 4 and without. Its scores know how common a class is.
TRAINED_CUTS = {True: 0.4, False: 0.65}
