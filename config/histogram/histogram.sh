#!/bin/sh
# Counts the events of some files in bins of 5 GeV.
awk '{ count[int($2 / 5) * 5]++ } END { for (bin in count) print bin, count[bin] }' "$@" | sort -n
