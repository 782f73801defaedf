"""One file for each method that tests a variable along the genome; :mod:`registry` lists them."""
