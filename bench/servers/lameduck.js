import { createLifecycle, httpServer } from 'lameduck'
import { createApp, listen } from './shared/app.js'
import { DRAIN_DELAY, reportDrainEnded } from './shared/drain.js'

const life = createLifecycle(process.env.DRAIN_DELAY_MS ? { drainDelay: DRAIN_DELAY } : {})
life.on('phase', ({ phase }) => phase === 'finish' && reportDrainEnded())
life.add(httpServer(listen(createApp())))
await life.start()
