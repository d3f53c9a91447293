//! The values of `--format`.

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    /// For pull requests
    #[value(alias = "md")]
    Markdown,
    /// One page, with charts and a sample browser
    Html,
    /// A case for each gate check
    Junit,
    /// A row for each cell, or each comparison
    Csv,
    /// A row for each request
    CsvRequests,
    /// JSON lines as InfiniteBench writes them, with each row's score
    Predictions,
    /// For github-action-benchmark's customBiggerIsBetter
    BenchmarkBigger,
    /// For github-action-benchmark's customSmallerIsBetter
    BenchmarkSmaller,
}

impl Format {
    /// Comments, CI systems and dashboards get no text of the user's own requests.
    pub fn is_published(self) -> bool {
        matches!(
            self,
            Format::Markdown | Format::Junit | Format::BenchmarkBigger | Format::BenchmarkSmaller
        )
    }
}
