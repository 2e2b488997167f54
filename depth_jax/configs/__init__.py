"""The packaged configs. Each defines `get_config`, which takes the variant's name if it has variants."""
