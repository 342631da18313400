#!/usr/bin/env bash
# Prints a stream's events, one a line, and resumes without loss or repeat when cut off.
#
#   [WEIR_KEY=...] ./resume.sh 'http://127.0.0.1:8080/v2/articles?fields=name'
set -u
url=${1:?usage: resume.sh URL}
cursor=

connect() {
  # On standard input, so that the key does not show in the list of processes.
  exec curl --silent --show-error --no-buffer --include --globoff --header @- "$url" <<HEADERS
${WEIR_KEY:+Authorization: Bearer $WEIR_KEY}
${cursor:+Last-Event-ID: $cursor}
HEADERS
}

while true; do
  status='' event='' data='' id=''
  exec 3< <(connect)
  curl_pid=$!
  # weir sends a heartbeat every 15 s, so a minute of silence means a dead connection.
  while IFS= read -r -t 60 -u 3 line; do
    case $line in
      HTTP/*) read -r _ status _ <<<"$line" ;;
      'event: '*) event=${line:7} ;;
      'data: '*) data=${line:6} ;;
      'id: '*) id=${line:4} ;;
      '')
        # Only a blank line completes an event. One that was cut short is sent again.
        case $event in
          message) printf '%s\n' "$data" || exit ;;
          gap) echo "gap: $data" >&2 ;;
          end) exit 0 ;;
        esac
        cursor=${id:-$cursor} event=''
        ;;
    esac
  done
  kill "$curl_pid" 2>/dev/null
  case $status in
    '' | 200 | 429 | 5??) sleep 2 ;;
    *) echo "refused with $status: $line" >&2; exit 1 ;;
  esac
done
