"""VQA v2 as multi-label classification of fixed features. See docs/experiments.md."""
