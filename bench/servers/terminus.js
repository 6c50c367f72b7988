import { createTerminus } from '@godaddy/terminus'
import { createApp, listen } from './shared/app.js'
import { FINISH_TIMEOUT, waitOutDelay } from './shared/drain.js'

// Terminus fails all of its checks during a stop, so liveness is left to the app.
const server = createTerminus(createApp(), {
  healthChecks: { '/health/ready': async () => {} },
  beforeShutdown: waitOutDelay,
  timeout: FINISH_TIMEOUT,
  useExit0: true,
})
listen(server)
