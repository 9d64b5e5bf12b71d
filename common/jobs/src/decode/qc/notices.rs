//! Names the flagged tiles and rounds, in one notice for each flag.

use std::collections::BTreeMap;

use spotsne_formats::phrases::format_list;
use spotsne_formats::qc::{QcFlag, QcRow};

use crate::decode::registration::TileSurvey;
use crate::decode::state::DecodeState;

const MAX_LISTED_COUNT: usize = 8;

pub fn describe_flags(rows: &[QcRow], state: &DecodeState, surveys: &[TileSurvey]) -> Vec<String> {
    let describe_flag = |flag: QcFlag| {
        let mut tiles_by_detail = BTreeMap::<_, Vec<String>>::new();
        for row in rows.iter().filter(|row| row.flags.contains(&flag) && (row.round == 0 || !flag.applies_to_tile())) {
            let detail = describe_detail(flag, row, state, &surveys[row.tile_index]);
            tiles_by_detail.entry((row.round, detail)).or_default().push(row.tile_index.to_string());
        }
        let items = tiles_by_detail.into_iter().map(|((_, detail), tiles)| {
            let tiles = match tiles.len() {
                1 => format!("tile {}", tiles[0]),
                count if count == surveys.len() => "every tile".to_owned(),
                _ => format!("tiles {}", format_list(tiles, MAX_LISTED_COUNT)),
            };
            if flag.applies_to_tile() { format!("{tiles}{detail}") } else { format!("{detail} of {tiles}") }
        });
        let items = Vec::from_iter(items);
        let ellipsis = if items.len() > MAX_LISTED_COUNT { "; qc.csv lists the others" } else { "" };
        let list = items[..items.len().min(MAX_LISTED_COUNT)].join("; ");
        (!items.is_empty()).then(|| format!("{}: {list}{ellipsis} (counting from 0)", flag.describe_flag().1))
    };
    QcFlag::ALL.into_iter().filter_map(describe_flag).collect()
}

fn describe_detail(flag: QcFlag, row: &QcRow, state: &DecodeState, survey: &TileSurvey) -> String {
    match flag {
        QcFlag::BlankImage => {
            let channels = survey.rounds[row.round].blank_channels.iter().map(usize::to_string);
            format!("round {}, channel {}", row.round, format_list(channels, MAX_LISTED_COUNT))
        }
        QcFlag::RoundOrder => {
            let order = survey.round_order.as_deref().unwrap_or_default();
            match state.tiles[row.tile_index].is_reordered {
                true => format!(", now read in the order {order:?}"),
                false => format!(", whose spots match the codes if the rounds are listed in the order {order:?}"),
            }
        }
        QcFlag::BitDepth => format!(", which is {}", survey.sample_type),
        _ if flag.applies_to_tile() => String::new(),
        _ => format!("round {}", row.round),
    }
}

pub fn describe_hot_pixels(surveys: &[TileSurvey]) -> Option<String> {
    let count = surveys.iter().map(|survey| survey.hot_pixel_count).max().filter(|&count| count > 0)?;
    Some(format!("hot pixels were replaced by their neighbours' values: up to {count} in a tile"))
}
