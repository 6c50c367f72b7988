import { createHttpTerminator } from 'http-terminator'
import { createApp, listen } from './shared/app.js'
import { FINISH_TIMEOUT, waitOutDelay } from './shared/drain.js'

let ready = true
const server = listen(createApp(() => ready))
const terminator = createHttpTerminator({ server, gracefulTerminationTimeout: FINISH_TIMEOUT })

process.once('SIGTERM', async () => {
  ready = false
  await waitOutDelay()
  await terminator.terminate()
  process.exit(0)
})
