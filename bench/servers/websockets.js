// Puts a ws server on the app of the contender that the first argument names.
import { createTerminus } from '@godaddy/terminus'
import { createHttpTerminator } from 'http-terminator'
import { createLifecycle, httpServer } from 'lameduck'
import { webSockets } from 'lameduck/ws'
import { WebSocketServer } from 'ws'
import { createApp, listen } from './shared/app.js'
import { DRAIN_DELAY, reportDrainEnded, waitOutDelay } from './shared/drain.js'

/** The peers may wait this long for open sockets. It is short so that their exit is seen. */
const TIMEOUT = 500

const server = createApp()
const wss = new WebSocketServer({ server })

const contenders = {
  async lameduck() {
    const life = createLifecycle({ drainDelay: DRAIN_DELAY })
    life.on('phase', ({ phase }) => phase === 'finish' && reportDrainEnded())
    life.add(httpServer(server))
    life.add(webSockets(wss))
    await life.start()
  },
  '@godaddy/terminus'() {
    createTerminus(server, { beforeShutdown: waitOutDelay, timeout: TIMEOUT, useExit0: true })
  },
  'http-terminator'() {
    const terminator = createHttpTerminator({ server, gracefulTerminationTimeout: TIMEOUT })
    process.once('SIGTERM', async () => {
      await waitOutDelay()
      await terminator.terminate()
      process.exit(0)
    })
  },
}

await contenders[process.argv[2]]()
listen(server)
