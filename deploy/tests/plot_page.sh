# The part of browser.sh that tests the page of `spotsne plot`, with real mouse input.
# shellcheck disable=SC2154 # browser.sh sets $markup.

script_returns() { [[ $(evaluate_script "$1") == "$2" ]]; }
wait_for_value() { wait_until script_returns "$@"; }

click_element() {
    local element
    element=$(call_webdriver /element "$(jq --null-input --arg value "$1" '{using: "css selector", $value}')" | jq --raw-output '.value[]')
    call_webdriver "/element/$element/click" '{}' >/dev/null
}

# Converts a JSON list of [x, y] coordinates to positions in the window.
locate_points() {
    evaluate_script "JSON.stringify($1.map(mapToPixels).map(([x, y]) => ({x: Math.round(x + canvas.getBoundingClientRect().left), y: Math.round(y)})))"
}

drag_mouse() {
    call_webdriver /actions "$(locate_points "$1" | jq 'map(. + {type: "pointerMove"})
        | {actions: [{type: "pointer", id: "mouse", actions: (.[:1] + [{type: "pointerDown", button: 0}] + .[1:] + [{type: "pointerUp", button: 0}])}]}')" >/dev/null
}

# Usage: wait_for_colour X,Y RED,GREEN,BLUE. Waits until the canvas has that colour at those coordinates.
wait_for_colour() { wait_for_value "context.getImageData(...mapToPixels([$1]), 1, 1).data.slice(0, 3).join()" "$2"; }

# Exports the selection, and compares it with the rows of grid.csv that satisfy an awk condition.
assert_export() {
    rm -f "$TEST_DIRECTORY/selection.csv"
    click_element '#export-selection'
    awk -F, "NR == 1 { print \"row\" } NR > 1 && $1 { print NR - 2 }" grid.csv >"$TEST_DIRECTORY/expected.csv"
    wait_until cmp "$TEST_DIRECTORY/expected.csv" "$TEST_DIRECTORY/selection.csv"
}

log_step "plot: a page of a million rows, in 100 clusters on a grid"
awk -v markup="$markup" 'BEGIN {
    print "tsne1,tsne2,leiden,level,condition"
    for (row = 0; row < 1000000; row++) {
        x = row % 10; y = int(row / 10) % 10
        # Each cluster is a lattice that is finer than the pixels, so none of its pixels is empty.
        dx = int(row / 100) % 100 / 250 - 0.2; dy = int(row / 10000) / 250 - 0.2
        printf "%.3f,%.3f,%d,%.2f,%s\n", x + dx, y + dy, 10 * y + x, x + 0.5, row < 400000 ? markup : "b"
    }
}' >grid.csv
spotsne plot grid.csv --facet-by condition --no-labels -o grid.html --quiet
open_page "file://$PWD/grid.html"
wait_for_value 'summary.textContent' '1,000,000 rows, by tsne1 and tsne2'
wait_for_colour 1,0 240,138,36
click_element '#colour-by option:nth-child(3)'
wait_for_colour 0,5 68,1,84
wait_for_colour 9,5 253,231,37

log_step "plot: zoom and pan"
pointer_position=$(locate_points '[[3, 3]]')
call_webdriver /actions "$(jq '{actions: [{type: "wheel", id: "wheel", actions: map(. + {type: "scroll", deltaX: 0, deltaY: -300})}]}' <<<"$pointer_position")" >/dev/null
wait_for_value view.zoom 2
script_returns "Math.hypot(view.x - 3.75, view.y - 3.75) < 0.02" true
drag_mouse '[[4, 4], [3, 4]]'
script_returns "Math.hypot(view.x - 4.75, view.y - 3.75) < 0.02" true

log_step "plot: a concave lasso exports its rows"
click_element '#lasso'
polygon='[[2.5, 2.5], [5.5, 2.5], [5.5, 3.5], [3.5, 3.5], [3.5, 5.5], [2.5, 5.5]]'
drag_mouse "$polygon"
wait_for_value 'getElement("selection-summary").textContent' '50,000 rows selected'
wait_for_colour 4,4 217,221,227
# shellcheck disable=SC2016 # The fields are awk's.
assert_export '$3 ~ /^(33|34|35|43|53)$/'
save_screenshot plot

log_step "plot: the legend and the facet restrict a selection, and labels stay text"
click_element '#colour-by option:nth-child(1)'
click_element '#legend button[title="34"]'
click_element '#facet option:nth-child(2)'
drag_mouse "$polygon"
# shellcheck disable=SC2016
assert_export '$3 == 34 && NR <= 400001'
click_element '#colour-by option:nth-child(2)'
wait_for_value 'legend.querySelector("span").textContent' "$markup"
script_returns document.images.length 0

log_step "plot: decoded spots"
spotsne plot "$WORK_DIRECTORY/demo/decoded/spots.csv" -o spots.html --quiet
open_page "file://$PWD/spots.html"
wait_for_value 'legend.querySelectorAll("button").length' 32
script_returns 'mapToPixels([0, 100])[1] > mapToPixels([0, 0])[1]' true
save_screenshot spots
assert_empty_console
