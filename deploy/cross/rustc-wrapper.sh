#!/usr/bin/env bash
# Enables the features that the workspace uses, and that were stabilised after the release of the cross compiler.
features=result_option_map_or_default,strip_circumfix
exec "$@" -Zcrate-attr="feature($features)" --allow unused_features --allow unused_attributes
