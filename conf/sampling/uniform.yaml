# Each image once per pass.
