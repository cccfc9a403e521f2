"""`densa demo`, and the drawn exams that it sends."""
