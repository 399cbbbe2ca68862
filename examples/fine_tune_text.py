"""Fine-tunes a pretrained sentence encoder to tell which paragraphs of Python's own help are about which topic.

pip install transformers
python -m study.launch --config examples/fine_tune_text.toml
"""

from pydoc_data.topics import topics

from transformers import AutoModelForSequenceClassification, AutoTokenizer
from transformers.utils import logging

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TOPICS = ("comparisons", "formatstrings", "function", "debugger")
logging.set_verbosity_error()  # it says of every new model that the head is untrained
logging.disable_progress_bar()


class Texts:
    """Each example is a dict, as Hugging Face's are. Put your own texts and labels here."""

    classes = TOPICS

    def __init__(self):
        pairs = [(text, label) for label, name in enumerate(TOPICS) for text in topics[name].split("\n\n")[:40]]
        texts, self.labels = zip(*pairs, strict=True)
        self.tokens = AutoTokenizer.from_pretrained(ENCODER)(
            texts, padding="max_length", truncation=True, max_length=32
        )

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, row):
        return {key: values[row] for key, values in self.tokens.items()} | {"labels": self.labels[row]}


def classifier(num_classes):
    return AutoModelForSequenceClassification.from_pretrained(ENCODER, num_labels=num_classes)
