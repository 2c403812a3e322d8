#!/bin/sh
# `pdf.sh count` or `pdf.sh extract`, with the payload {"url": "..."}.
set -eu

# Named in the job types' permanent_exit_codes. Any other failure is tried again.
UNREADABLE=65

url=$(jq --raw-output .url "$FAIRSHARE_PAYLOAD")
cd /tmp
curl --fail --silent --show-error --output document.pdf "$url"
pdfinfo document.pdf > info.txt || exit $UNREADABLE
# The last match, because the document's own title comes earlier and can hold such a line.
pages=$(sed -n 's/^Pages: *//p' info.txt | tail -n 1)

if [ "$1" = extract ]; then
    finished=0
    while [ "$finished" -lt "$pages" ]; do
        last=$((finished + 10 < pages ? finished + 10 : pages))
        pdftotext -layout -f $((finished + 1)) -l "$last" document.pdf - >> document.txt || exit $UNREADABLE
        finished=$last
        echo "{\"pages_done\": $finished}" > "$FAIRSHARE_PROGRESS"
        echo "$finished of $pages pages"
    done
    # A job can run more than once. Each attempt writes a file of its own, and the webhook says which counts.
    curl --fail --silent --show-error --upload-file document.txt "$url/text/$FAIRSHARE_ATTEMPT"
fi

echo "{\"pages\": $pages}" > "$FAIRSHARE_RESULT"
