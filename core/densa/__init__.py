"""What all parts of Densa share."""

__version__ = "0.2.0"

NOTICE = (
    "Automated, unverified result. Densa is not a certified medical device; "
    "the interpreting physician assigns the category."
)
