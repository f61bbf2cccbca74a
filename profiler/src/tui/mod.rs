#[derive(Default)]
pub struct Inbox;
impl Inbox {
    pub fn news(&self) -> impl Fn(crate::record::live::News) -> bool + Clone + Send + use<> {
        |_| true
    }
}
pub fn require_terminal(_: &str) -> anyhow::Result<()> {
    Ok(())
}
pub fn run(_: Inbox, _: Option<Vec<crate::store::Stored>>, _: crate::analysis::Query) -> anyhow::Result<()> {
    Ok(())
}
