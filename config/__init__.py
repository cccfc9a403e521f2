"""The annotated settings file and the training recipes, installed as `densa_config`."""
