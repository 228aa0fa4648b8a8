"""Reading what runs left: compaction, history and the judgement of a group."""
