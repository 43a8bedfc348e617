"""Every hyper-parameter of mining. They are the same for all data; docs/method.md gives the reasons."""

from msgspec import Struct


class Recipe(Struct, frozen=True):
    # Fitting the starter's head. A class's shots weigh 1 in all.
    fit_images: int = 64  # the sample of the pool that gives the whitening, the background and the guesses
    ridge: float = 3.0
    l2: float = 5e-3  # over the number of classes
    background_boxes: int = 3000
    background_weight: float = 3.0  # for each class
    near_best_iou: float = 0.8  # a shot's positive is among the proposals within this share of the best IoU
    part_iou: float = 0.35  # a part or a surrounding overlaps its object less than this,
    part_inside: float = 0.7  # and either lies this much inside it
    surrounding_covers: float = 0.8  # or covers this much of it
    parts_per_object: int = 24

    # The second fit, which also learns from the first one's best guesses.
    guesses_per_class: int = 10  # and one more for each accepted box
    guess_floor: float = 0.42  # or an absent class would teach itself its own false alarms
    guess_floor_relief: float = 0.5  # the floor is lower by this share over the number of shots
    guess_share_of_best: float = 0.5

    # Learning from the review.
    accepted_weight: float = 0.4
    rejected_weight: float = 0.2  # less, since many a rejected box is a loose one of a true object
    folds: int = 5  # for the scores that --precision goes by

    # From scores to candidates.
    score_floor: float = 0.05
    least_cosine: float = 0.15  # a class that fills the pool whitens to almost 0, and must not be vetoed
    nms_iou: float = 0.4
    part_penalty: float = 0.25
    same_box_iou: float = 0.7  # a candidate this close to a label of another class is that object

    # The default threshold.
    cut: float = 0.34  # for a class with one confident candidate an image
    confident: float = 0.4
    rarity_exponent: float = 0.16
    highest_cut: float = 0.6
    cut_relief: float = 0.3  # `cut`, `confident` and `highest_cut` are lower by this over the number of shots


RECIPE = Recipe()

# The default threshold for a trained model, with Eq. 4 and without. Its scores know how common a class is.
TRAINED_CUTS = {True: 0.4, False: 0.65}
