const EXPORT_PAGE = 500

/** An event may come twice. Its id commits with the mail, so the second time writes nothing. */
export async function recordMail(db, { id, payload: order }) {
  const values = [order.reference, `Your ${order.item} is on its way.`]
  const { replayed } = await db.store.once({ consumer: 'mailer', id }, (tx) => {
    return db.query('insert into mails (reference, body) values ($1, $2)', values, tx)
  })
  if (replayed) console.info(`Event ${id} came again, and was skipped.`)
}

/** Resolves to the id of a job that exports the orders placed so far. The same key gives the same job. */
export async function startExport(db, key) {
  const [{ last }] = await db.query('select coalesce(max(id), 0) as last from orders')
  const { result } = await db.store.idempotent({ scope: 'exports', key }, (tx) =>
    db.store.enqueue(tx, 'export', { last }),
  )
  return result
}

/** Each page commits with the cursor, so after a deploy or a crash another replica goes on from there. */
export async function runExport(db, job) {
  if (job.cursor) console.info(`Export ${job.id} resumes after order ${job.cursor}, in attempt ${job.attempt}.`)
  const copy = 'insert into export_lines select $1, id, reference, item from orders where id > $2 and id <= $3'
  for (let from = job.cursor ?? 0; from < job.input.last; from += EXPORT_PAGE) {
    const to = Math.min(from + EXPORT_PAGE, job.input.last)
    await job.checkpoint(to, (tx) => db.query(copy, [job.id, from, to], tx))
  }
  const count = 'select cast(count(*) as integer) as lines from export_lines where export_id = $1'
  const [{ lines }] = await db.query(count, [job.id])
  return { lines }
}
