#!/bin/sh
# Counts the words that have more than $1 letters.
tr ' ' '\n' < words.txt | awk -v n="$1" 'length($0) > n { found++ } END { print found + 0 }' > "count-$1.txt"
