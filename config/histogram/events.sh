#!/bin/sh
# Writes 200 files of made-up events to events/: a number and a mass in GeV on each line, with a peak at 91.
mkdir -p events
awk 'BEGIN {
    srand(1)
    for (file = 0; file < 200; file++) {
        name = sprintf("events/%03d.txt", file)
        for (event = 0; event < 500; event++)
            print event, (rand() < 0.3 ? 85 + 4 * (rand() + rand() + rand()) : 60 + 60 * rand() * rand()) > name
        close(name)
    }
}'
