import { formatDuration } from '../../../common/duration.js'
import { howItEnded } from '../../outcomes.js'
import type { ReplicaStop } from '../stop.js'
import type { FindingEntry } from './entry.js'

/** Faults of a process or its probes. Each message describes the first replica that showed the fault. */
export const STOP_FINDINGS = {
  'signal-not-delivered': {
    message: describeLostSignal,
    advice: {
      generic: 'Make the service the top process: use the exec form of CMD, and start it with "exec" in any script.',
      node: 'Start node itself, as in CMD ["node", "server.js"], not through npm, yarn or a shell. In a script, write "exec node server.js".',
      java: 'Start the JVM itself, as in ENTRYPOINT ["java", "-jar", "app.jar"]. In a script, write "exec java".',
      go: 'Start the built binary itself, in the exec form of CMD, not through "go run" or a shell.',
      python: 'Start the server itself, as in CMD ["gunicorn", "app:app"]. In a script, write "exec gunicorn".',
    },
    despitePreload: null,
  },
  'wrapper-kills-early': {
    message: describeEarlyKill,
    advice: {
      generic:
        'Start the service with "exec", so that only the grace period limits its stop. To change the user, use USER, setpriv or gosu, not su. A wrapper that has to stay must wait until the service has exited.',
    },
    despitePreload: null,
  },
  'grace-exceeded': {
    message: ({ summary, signal }) =>
      `The service was still running ${formatDuration(summary.deadline)} after ${signal}, and got SIGKILL.`,
    advice: {
      generic: 'Give the stop a deadline inside the grace period, and exit when it passes.',
      node: "An open socket, timer or pool keeps Node running. Close them, and exit at a deadline inside the grace period, as lameduck's lifecycle does.",
      java: 'Keep the shutdown hooks inside the grace period. spring.lifecycle.timeout-per-shutdown-phase applies to each phase, not to the whole stop.',
      go: 'Give Server.Shutdown a context that ends inside the grace period, and return from main when it does.',
      python: "Keep gunicorn's --graceful-timeout below the grace period, and stop any thread that is not a daemon.",
    },
    despitePreload:
      "Set LAMEDUCK_GRACE_PERIOD to the platform's grace period, and look for code that blocks the event loop.",
  },
  'readiness-stays-up': {
    message: ({ traffic, stillReady, signalled, signal }) =>
      `${traffic.replica.readyPath} still passed ${formatDuration((stillReady.at(-1)?.sentAt ?? signalled) - signalled)} after ${signal}.`,
    advice: {
      generic: 'Answer 503 on the readiness path from SIGTERM on, while other requests are still served.',
      node: 'Answer 503 on the readiness path from SIGTERM on, while other requests are still served.',
      java: 'Probe /actuator/health/readiness, and publish ReadinessState.REFUSING_TRAFFIC before any wait. Without Spring, set a flag first in the shutdown hook.',
      go: 'Set an atomic.Bool at SIGTERM, and have the readiness handler answer 503 once it is set.',
      grpc: 'Fail readiness from SIGTERM on (NOT_SERVING in the health service), while calls are still served.',
    },
    despitePreload: 'Set LAMEDUCK_READY_PATH to the path that is probed.',
  },
  'liveness-fails': {
    message: ({ traffic, notLive: [probe] }) =>
      `${traffic.replica.livePath} answered ${probe?.statusName ?? probe?.status} during the stop.`,
    advice: {
      generic:
        'Keep answering 200 on the liveness path during the stop, or a supervisor may kill the service while it drains. Only readiness should fail.',
      java: 'Point liveness at /actuator/health/liveness, not at /actuator/health, which can include readiness.',
    },
    despitePreload: null,
  },
  'unclean-exit': {
    message: describeUncleanExit,
    advice: {
      generic:
        'Handle SIGTERM, and exit with 0 after a complete stop, so that a real failure stands out. Its output may say what went wrong.',
      go: 'Catch SIGTERM with signal.NotifyContext, finish the work, and return from main. If it does that already, read its output: a panic exits with 2, and log.Fatal with 1, even for the http.ErrServerClosed of a normal stop.',
    },
    despitePreload: null,
  },
} satisfies Record<string, FindingEntry<ReplicaStop>>

function describeUncleanExit({ traffic, summary, signal, asPid1 }: ReplicaStop): string {
  const { exit = 0, processes } = traffic.replica
  const ending = `The service ${howItEnded(exit)}, ${formatDuration(summary.exitedAfter)} after the signal.`
  // Go raises an unhandled signal again in order to die of it, and exits with 2 when the kernel drops that for PID 1.
  return exit === 2 && asPid1 && processes[0]?.go
    ? `${ending} As PID 1, a Go program with no handler for ${signal} exits with 2.`
    : ending
}

function describeEarlyKill({ earlyKill, summary, signal }: ReplicaStop): string {
  const wrapper = earlyKill?.wrapper.command.split(' ')[0] || earlyKill?.wrapper.program
  const when = `${formatDuration(summary.exitedAfter)} later, with ${formatDuration(summary.deadline)} allowed`
  return earlyKill?.certain
    ? `${wrapper} passed ${signal} on, and then had the service killed ${when}.`
    : `${wrapper} passed ${signal} on, and the service ended abruptly ${when}. Unless it exits that soon without ${wrapper} too, ${wrapper} had it killed.`
}

function describeLostSignal({ signalLost, traffic, signal }: ReplicaStop): string {
  const { processes, at } = traffic.replica
  // Only the program's name is shown, since the rest of a command line can hold secrets.
  const top = processes[0]?.command.split(' ')[0] || processes[0]?.program
  if (signalLost === 'ignored') return `${top} showed no sign of handling ${signal}, and ran until SIGKILL.`
  const outcome = at.killed === undefined ? 'exited and left the service to be killed' : 'did not pass it on'
  return `${signal} went to ${top}, which ${outcome}.`
}
