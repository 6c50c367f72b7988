import gracefulShutdown from 'http-graceful-shutdown'
import { createApp, listen } from './shared/app.js'
import { FINISH_TIMEOUT, waitOutDelay } from './shared/drain.js'

let ready = true
const server = listen(createApp(() => ready))

gracefulShutdown(server, {
  timeout: FINISH_TIMEOUT,
  preShutdown() {
    ready = false
    return waitOutDelay()
  },
})
