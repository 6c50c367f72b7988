import {
  cite,
  FARGATE_STOP_TIMEOUT,
  type Fault,
  graceSetting,
  isKnown,
  isMain,
  knownWaits,
  type Rule,
  TYPICAL_STOP_MS,
} from './rule.js'

export const stopTimeoutRange: Rule = {
  id: 'stop-timeout-range',
  summary: 'A timeout is outside what the platform or the app accepts, or is in the wrong unit',
  judge(container, workload) {
    const { grace, fargate, graceKey = 'stopTimeout' } = workload
    const { app } = container
    const faults: Fault[] = []
    if (isKnown(grace) && grace.at && isMain(container, workload)) {
      if (fargate && (grace.value > FARGATE_STOP_TIMEOUT.maxMs || grace.value < FARGATE_STOP_TIMEOUT.minMs)) {
        faults.push({
          at: grace.at,
          proven: grace.value !== 0,
          message: `${graceKey} is ${cite(grace)}, and Fargate allows only 2 to 120 seconds.`,
          fix: `Set ${graceKey} between 2 and 120, and make longer work resumable.`,
        })
      } else if (grace.value <= 0 && !workload.job) {
        faults.push({
          at: grace.at,
          proven: false,
          message: `The grace period is ${cite(grace)}, so the app gets no time to stop, and no preStop hook runs.`,
          fix: `Set ${graceSetting(workload, (container.preStop?.value ?? 0) + (knownWaits(app) || TYPICAL_STOP_MS))}.`,
        })
      }
    }
    if (app?.invalid) {
      faults.push({
        at: app.invalid.at,
        proven: app.certain,
        message: app.invalid.problem,
        fix: 'Correct the value. A duration needs a unit, as in 20s, and must fit the grace period.',
      })
    }
    return faults
  },
}
