import { plural } from '../../../common/text.js'
import type { Loss } from '../losses.js'
import type { FindingEntry } from './entry.js'

export interface LossFacts {
  readonly loss: Loss
  /** The routes that lost requests, such as `GET /, POST /orders`. */
  readonly routes: string
  /** A clause on the first loss, such as `, the first 3ms after SIGTERM`. It is empty where time does not apply. */
  readonly first: string
  readonly live: boolean
  /** Each of the routes failed whenever it was tried with nothing being stopped. */
  readonly always: boolean
}

const CHECK_GRACE_PERIOD =
  'The preload cuts work only at its deadline, and names it in its last log line. Check LAMEDUCK_GRACE_PERIOD.'

/** The causes of lost requests. */
export const REQUEST_FINDINGS = {
  'killed-in-flight': {
    message: ({ loss, first }) => `The service dropped ${loss} that it had not finished${first}.`,
    advice: {
      generic: 'Handle SIGTERM, and exit only once the requests in flight are answered.',
      node: 'Handle SIGTERM, and exit only in the callback of server.close(). Do not call closeAllConnections() first.',
      java: 'In Spring Boot, set server.shutdown=graceful (the default from 3.4). In plain Jetty, add a StatisticsHandler and a stop timeout, and stop the server in a shutdown hook.',
      go: 'Catch SIGTERM with signal.NotifyContext and call Server.Shutdown. ListenAndServe returns at once, so main must wait for Shutdown itself.',
      python:
        "Stop the server with the TERM signal, not INT or QUIT, and set gunicorn's --graceful-timeout above your slowest request.",
      grpc: 'Handle SIGTERM, and exit only once the graceful stop (tryShutdown, GracefulStop, awaitTermination) is done. Force it only at a deadline.',
    },
    despitePreload: CHECK_GRACE_PERIOD,
  },
  'no-drain-delay': {
    message: ({ loss, first, live }) =>
      live
        ? `Nothing listened for ${loss}${first}.`
        : `The service stopped accepting while the router still sent to it, and lost ${loss}${first}.`,
    advice: {
      generic:
        'Keep accepting and serving after SIGTERM until the router has let go, and close the listener only then.',
      node: 'After SIGTERM, keep serving until the router has let go, and call server.close() only then. With lameduck, drainDelay sets the shortest wait.',
      java: 'Graceful shutdown in Spring Boot and Jetty stops accepting at once, so the wait must come before it.',
      go: 'Server.Shutdown closes the listener at once: after SIGTERM, sleep until the router has let go before you call it.',
      python:
        'gunicorn and uvicorn stop accepting as soon as they get SIGTERM, so the wait must come before the signal.',
      grpc: 'The graceful stop of a gRPC server closes its port at once: after SIGTERM, answer NOT_SERVING and keep serving until the router has let go.',
    },
    despitePreload: "Raise LAMEDUCK_DRAIN_DELAY, and LAMEDUCK_DRAIN_LIMIT if it is set, above the router's lag.",
  },
  'keep-alive-reset': {
    message: ({ loss, first }) =>
      `The service closed kept-alive connections that were still in use, and lost ${loss}${first}.`,
    advice: {
      generic:
        'From SIGTERM on, answer with "Connection: close" (GOAWAY in HTTP/2), and close idle connections only once traffic has ended.',
      node: 'From SIGTERM on, answer with "Connection: close" (GOAWAY in HTTP/2). Put off server.close() and closeIdleConnections(), which drop idle connections, until traffic has ended.',
      java: 'Once the stop begins, have a filter set "Connection: close" on every response, and keep serving for a while before the connector stops.',
      go: 'From SIGTERM on, set "Connection: close" on every response, and wait before Server.Shutdown. Both it and SetKeepAlivesEnabled(false) drop idle connections.',
      python:
        'Turn keep-alive off (gunicorn --keep-alive 0), or keep serving with "Connection: close" for a while before the workers stop.',
      grpc: 'End with the graceful stop (tryShutdown, GracefulStop, shutdown), which sends GOAWAY before it closes a connection.',
    },
    despitePreload: 'Raise LAMEDUCK_DRAIN_DELAY, so that each client is told to close before its connection is.',
  },
  'errors-while-stopping': {
    message: ({ loss, first }) => `${loss.answers}, which the baseline does not explain${first}.`,
    advice: {
      generic:
        'Serve requests as usual during the stop: only readiness should fail. Close databases and clients after the last response.',
      node: 'Serve requests as usual during the stop: only readiness should fail. Close pools after the server has closed, and in Fastify set return503OnClosing to false.',
      java: 'Close pools and executors after the web server has stopped: in Spring as beans, not in a shutdown hook of their own, since hooks run side by side.',
      go: "Do not derive requests' contexts (BaseContext) from the signal's context, and close databases only after Server.Shutdown returns.",
      grpc: 'Serve calls as usual during the stop: only the health service should say NOT_SERVING. Close databases and clients after the last call.',
    },
    despitePreload:
      'Serve requests as usual during the stop: only readiness should fail. Close databases and clients after the last response.',
  },
  'unexpected-status': {
    message: ({ loss, routes, first }) => `${loss.answers} from ${routes} because of the stop${first}.`,
    advice: {
      generic:
        'Answer as usual during the stop, with routes and credentials in place: only readiness should fail. If the answer is right, name every right status with --expect. If a rate limit ran out, lower --rate.',
    },
    despitePreload: null,
  },
  'unexpected-body': {
    message: ({ loss, routes, first }) => `${loss.answers} from ${routes} because of the stop${first}.`,
    advice: {
      generic:
        'Let each handler finish during the stop. A response that is ended early looks like a success, so no client retries it: if work must be cut, answer 503 or reset the connection.',
    },
    despitePreload: null,
  },
  'truncated-response': {
    message: ({ loss, first }) => `${plural(loss.count, 'response')} began and did not finish${first}.`,
    advice: {
      generic: 'Exit only once every response has been written out, and end streams properly when the stop begins.',
      node: "Wait for each response's 'close' event before you exit: server.close() also cuts one that has ended but is not yet flushed.",
      go: 'Use Server.Shutdown, not Close, with a deadline above your longest response, and wait for it to return.',
      java: 'Set server.shutdown=graceful, with spring.lifecycle.timeout-per-shutdown-phase (in Jetty, the stop timeout) above your longest response.',
      python: "Set gunicorn's --graceful-timeout above your longest response, and end streams when the stop begins.",
    },
    despitePreload: CHECK_GRACE_PERIOD,
  },
  'ready-too-early': {
    message: ({ loss }) => `The service looked ready before it could serve, and failed ${loss}${loss.first('that')}.`,
    advice: {
      generic: 'Pass readiness, or open the port, only once everything that a request needs is there.',
      node: 'Await connections and caches before listen(), or fail readiness until they are there, as life.readyWhen() does.',
      java: 'Probe /actuator/health/readiness, and warm up in an ApplicationRunner: Spring Boot reports ready only after those.',
      go: 'Connect and warm up before ListenAndServe, or fail readiness until that is done.',
      python:
        'Connect and warm up while the app is loaded, not in a background thread, or fail readiness until that is done.',
    },
    despitePreload: null,
  },
  'never-answered': {
    message: ({ loss, routes }) =>
      `${plural(loss.count, 'id')} sent to ${routes} still failed, or got 408, 409, 425 or 429, at the last retry.`,
    advice: {
      generic:
        'Look for what a crash leaves behind and a restart does not clear: a lock, a lease, a half-written file, an id marked as in progress.',
    },
    despitePreload: null,
  },
  'request-failed': {
    message: ({ loss, routes, first }) =>
      first !== '' && loss.kinds.timeout === loss.count
        ? `The service accepted ${loss} and never answered; they timed out${first}.`
        : `The baseline does not explain the failure of ${loss} to ${routes}${first}.`,
    advice: {
      generic:
        "Read the service's output at those times. Look for a handler that hangs, or for something shared that one replica breaks as it starts or stops.",
    },
    despitePreload: null,
  },
  'baseline-fails': {
    message: ({ loss, routes, always }) =>
      `With nothing being stopped, ${routes} failed ${always ? 'every time' : 'at times'}. That accounts for ${loss}.`,
    advice: {
      generic:
        'This is no fault of the stop. Mend the route, or give the drill one that works, with --request, --header and --body.',
    },
    despitePreload: null,
  },
} satisfies Record<string, FindingEntry<LossFacts>>
