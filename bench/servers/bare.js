import { createApp, listen } from './shared/app.js'
import { closeServer } from './shared/close-server.js'
import { waitOutDelay } from './shared/drain.js'

let ready = true
const server = listen(createApp(() => ready))

process.once('SIGTERM', async () => {
  ready = false
  await waitOutDelay()
  await closeServer(server)
  process.exit(0)
})
