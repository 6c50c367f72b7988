// A replica whose jobs save one row for each step. A job's input says where it misbehaves:
//   steps    how many there are
//   holdAt   steps at which it waits for SIGTERM
//   fault    { at, signal }: signals itself there, on the job's first run or, with `always`, on each
//   swallow  catches the checkpoint's errors
//   pause    milliseconds before each step
import { once } from 'node:events'
import { writeSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { createLifecycle } from 'lameduck'
import { connect } from './connect.js'

const say = (line) => writeSync(1, `${line}\n`)
const life = createLifecycle({ gracePeriod: '20s' })
const { store, run, close } = await connect()
life.onClose('db', close)

async function handle(job) {
  const { steps, holdAt = [], fault, swallow, pause } = job.input
  function reach(point) {
    if (fault?.at !== point || (job.token > 1 && !fault.always)) return
    say(`fault ${point}`)
    process.kill(process.pid, fault.signal)
  }
  function save(tx, step) {
    const written = run(tx, `insert into steps values ('${job.id}', ${step}, ${job.token})`)
    const after = () => reach(`written ${step}`)
    return written instanceof Promise ? written.then(after) : after()
  }

  say(`start ${job.cursor ?? 0} attempt ${job.attempt}`)
  for (let step = job.cursor ?? 0; step < steps; step++) {
    if (pause) await sleep(pause)
    reach(`before ${step}`)
    if (holdAt.includes(step)) {
      say(`holding ${step}`)
      await once(life.stopping, 'abort')
    }
    await job
      .checkpoint(step + 1, (tx) => save(tx, step))
      .catch((error) => {
        say(`refused ${error.code} aborted ${job.signal.aborted}`)
        if (!swallow) throw error
      })
  }
  reach('end')
  return { token: job.token }
}

life.add(store.worker('steps', handle, JSON.parse(process.env.WORKER)))
await life.start()
