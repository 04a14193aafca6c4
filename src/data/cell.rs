//! What the text of one cell means.

use unicode_normalization::UnicodeNormalization;

/// Whether a cell says that it has no value. `none` can be a condition's name, so it does not count.
pub fn is_missing(text: &str) -> bool {
    matches!(text, "" | "NA")
        || ["n/a", "#n/a", "nan", "null"].iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// The same for a cell where a number or a response is expected.
pub fn is_blank(text: &str) -> bool {
    is_missing(text)
        || ["na", "none", ".", "-", "–", "—", "[]"].iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// The number in a cell, which may be infinite.
pub fn number(text: &str) -> Option<f64> {
    let negative = || text.strip_prefix('−')?.parse().ok().map(|value: f64| -value);
    text.parse().ok().or_else(negative).filter(|value| !value.is_nan())
}

/// What a code is compared by: numbers by value, truth values as 1 and 0, and text in any letter case.
pub fn code(text: &str) -> String {
    match (number(text), text.to_lowercase().as_str()) {
        (Some(value), _) => (value + 0.0).to_string(),
        (_, "true") => "1".into(),
        (_, "false") => "0".into(),
        (_, lower) => lower.into(),
    }
}

/// Whether a code is all but another. Any two short codes are one letter apart, so that does not count for them.
pub fn resembles(text: &str, meant: &str) -> bool {
    let text = code(text.nfkc().collect::<String>().trim_end_matches('.'));
    strsim::damerau_levenshtein(&text, &code(meant)) <= usize::from(meant.len() > 2)
}

/// Whether this could be a whole number with `separator` between its thousands, such as 1,234.
pub fn is_grouped(text: &str, separator: char) -> bool {
    let digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    text.trim_start_matches('-').split_once(separator).is_some_and(|(head, tail)| {
        (1..=3).contains(&head.len())
            && !head.starts_with('0')
            && digits(head)
            && tail.len() == 3
            && digits(tail)
    })
}

/// Whether a spreadsheet would run this text as a formula, once any guarding apostrophes are gone.
pub fn looks_like_formula(text: &str) -> bool {
    let bare = text.trim_start_matches('\'');
    bare.starts_with(['=', '+', '-', '@', '\t', '\r']) && !number(bare).is_some_and(f64::is_finite)
}
