# Tests the page of `spotsne plot` in Chromium, and the status page during running jobs, with names that require escaping.
source "$REPOSITORY/deploy/tests/helpers.sh"
markup='<img src=x onerror=alert(1)>'

list_jobs() { spotsne jobs list --json --cluster "$TEST_DIRECTORY/state/cluster.toml"; }
get_http_status() { curl --silent --insecure --output /dev/null --write-out '%{http_code}' "$@"; }

# Usage: call_webdriver PATH [BODY]. Sends a POST if BODY is given, otherwise a GET.
call_webdriver() {
    curl --silent --fail-with-body --max-time 60 "http://127.0.0.1:9515/session${session-}$1" ${2:+--json "$2"}
}

start_browser() {
    start_daemon chromedriver --port=9515
    wait_until curl --silent --fail http://127.0.0.1:9515/status
    session=/$(call_webdriver "" '{"capabilities": {"alwaysMatch": {
        "acceptInsecureCerts": true, "goog:loggingPrefs": {"browser": "WARNING"},
        "goog:chromeOptions": {
            "args": ["--headless", "--no-sandbox", "--disable-gpu", "--window-size=1280,800"],
            "prefs": {"download.default_directory": "'"$TEST_DIRECTORY"'"}
        }
    }}}' | jq --raw-output .value.sessionId)
}

open_page() { call_webdriver /url "{\"url\": \"$1\"}" >/dev/null; }

evaluate_script() {
    call_webdriver /execute/sync "$(jq --null-input --arg code "return $1" '{script: $code, args: []}')" | jq --raw-output .value
}

page_matches() { evaluate_script document.body.innerHTML | tee "$TEST_DIRECTORY/page.log" | grep --extended-regexp "$1"; }
wait_for_html() { wait_until page_matches "$1"; }

assert_empty_console() {
    call_webdriver /se/log '{"type": "browser"}' | tee "$TEST_DIRECTORY/console.log" | jq --exit-status '.value == []' >/dev/null
}

save_screenshot() {
    if [[ -z ${SPOTSNE_SCREENSHOTS-} ]]; then return; fi
    call_webdriver /screenshot | jq --raw-output .value | base64 --decode >"$SPOTSNE_SCREENSHOTS/$1.png"
}

cd data
start_browser
source "$REPOSITORY/deploy/tests/plot_page.sh"

address=127.0.0.1:7700
start_daemon spotsne coordinator --state "$TEST_DIRECTORY/state" --listen $address --tls on --worker-timeout 90 --data-root .
coordinator_pid=$!
disown
for name in node-1 "$markup"; do
    spotsne worker --cluster "$TEST_DIRECTORY/state/cluster.toml" --threads 1 --memory 2G --name "$name" &>>"$TEST_DIRECTORY/workers.log" &
done
wait_until status_matches '.workers | length == 2'
user_file=$TEST_DIRECTORY/alice.toml
spotsne tokens create alice -o "$user_file" --cluster "$TEST_DIRECTORY/state/cluster.toml" 2>/dev/null
token=$(sed -n 's/^token = "\(.*\)"/\1/p' "$user_file")

log_step "authentication: the token is required, and basic authentication is read-only"
for path in "" page.js status; do
    [[ $(get_http_status --user "a:$token" https://$address/$path) == 200 ]] || fail_test "/$path rejected the token; expected status 200"
    [[ $(get_http_status https://$address/$path) == 401 ]] || fail_test "/$path accepted a request without credentials; expected status 401"
    [[ $(get_http_status --user a:wrong https://$address/$path) == 401 ]] || fail_test "/$path accepted a wrong password; expected status 401"
done
[[ $(get_http_status --user "a:$token" --data '' https://$address/spotsne.v1.Jobs/List) == 401 ]] ||
    fail_test "a gRPC method accepted basic authentication; expected status 401"

log_step "workers"
open_page "https://anyone:$token@$address/"
wait_for_html '2 workers with 2 threads'
wait_for_html '<b class="">&lt;img src=x onerror=alert\(1\)&gt;</b>'

log_step "tiles"
head -n 100 cells.csv >admin.csv
spotsne embed admin.csv -o admin-embedding.csv --cluster "$TEST_DIRECTORY/state/cluster.toml" &>"$TEST_DIRECTORY/admin.log"
spotsne decode experiment.toml -o decoded --cluster "$user_file" &>"$TEST_DIRECTORY/decode.log" &
pause_at_progress 20
wait_for_html 'decode: [0-9]+ of 64 tiles'
wait_for_html '<div class="done"></div><div class=""></div>'
wait_for_html 'alice · '
if page_matches admin.csv >/dev/null; then fail_test "the page shows the job of another token"; fi
save_screenshot decode
resume_workers
wait $!

log_step "embedding"
mv cells.csv "$markup.csv"
spotsne embed "$markup.csv" -o embedding.csv --cluster "$user_file" &>"$TEST_DIRECTORY/embed.log" &
pause_at_progress 100
wait_for_html 'iteration [0-9]{3}, KLD [0-9]\.[0-9]{4}'
wait_for_html '<polyline points="([0-9.]+,[0-9.]+ ){20}'
wait_for_html 'embed &lt;img src=x onerror=alert\(1\)&gt;.csv</h2>'
[[ $(evaluate_script 'density.getContext("2d").getImageData(0, 0, density.width, density.height).data.filter(Boolean).length') -gt 100 ]]
[[ $(evaluate_script document.images.length) == 0 ]] || fail_test "a name was parsed as HTML"
save_screenshot embed
resume_workers

log_step "a finished job, then an unreachable coordinator"
evaluate_script 'jobs.querySelector(".succeeded").closest("a").click()' >/dev/null
wait_for_html 'spots.csv \([0-9]+ MiB\)'
assert_empty_console
kill -KILL $coordinator_pid
wait_for_html '<p id="poll-error" role="alert">The coordinator is unreachable'
