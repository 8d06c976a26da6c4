"""The section of `data`."""

from replens.analyses.describe import Evidence
from replens.analyses.describe.phrases import capitalised
from replens.core.section import Figure, Section

_FINDINGS = {
    "test_copies_of_train": "test images that copy a training image, {leaks}",
    "test_groups_in_train": "test images of a group that reaches into training, {leaks}",
    "copies": "repeated images, which stay in one fold",
    "near_copies": "near-copies, which stay in one fold",
    "label_conflicts": "images whose copy has another label",
    "test_only_classes": "classes with no training image, which no model can get right",
    "train_only_classes": "classes with no test image",
    "single_image_classes": "classes with one image, which cannot be both learned and tested",
    "unlabelled": "images with no target, left out",
    "pretrained_on": "test images whose labels a model saw in pretraining",
    "missing_files": "files that the index lists but the disk lacks",
    "unread_files": "files of a kind that cannot be read, left out",
    "unreadable": "unreadable images, left out",
}
_LISTED_CLASSES = 200


def describe(evidence: Evidence) -> Section:
    """The page may be shared, and file names can hold a patient's id, so it names classes but no files."""
    dataset = evidence.detail("dataset")[0]
    leaks = "scored, as the official split requires" if dataset["official"] else "left out of the score"
    problems = []
    for name, phrase in _FINDINGS.items():
        count = evidence.value(name)
        classes = [row["slice"] for row in evidence.select(f"{name}_listed")[:3]] if name.endswith("_classes") else []
        examples = f" ({', '.join(classes)}{', ...' if count > 3 else ''})" if classes else ""
        if count:
            problems.append(f"{capitalised(phrase.format(leaks=leaks))}: {count:,.0f}{examples}.")
    sentence = f"{dataset['name']} has {evidence.value('images'):,.0f} images. "
    if problems:
        sentence += f"{' '.join(problems)} results.csv names each."
    else:
        sentence += "No copies, leaks or missing files were found."
    classes = sorted(evidence.detail("classes"), key=lambda line: line["images"])
    caption = f"The smallest {_LISTED_CLASSES}." if len(classes) > _LISTED_CLASSES else ""
    leak = "Each pair is a training image and its copy among the test images."
    figures = [
        Figure("table", "How the data was read", evidence.detail("reading")),
        Figure("images", "Leaks", evidence.detail("leaks"), leak),
        Figure("images", "Copies", evidence.detail("copies"), "The first pairs in findings.csv, with their labels."),
        Figure("table", "Class counts", classes[:_LISTED_CLASSES], caption, folded=True),
    ]
    return Section("Data check", sentence, figures, problems=problems)
