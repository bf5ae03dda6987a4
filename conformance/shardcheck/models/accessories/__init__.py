"""What transformers loads beside a model: its tokenizer, chat templates, generation config and processor."""
