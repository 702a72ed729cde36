"""From the ledger to money: `posting` sums it by billing day, `statements` prices a month, `closing` freezes one."""
