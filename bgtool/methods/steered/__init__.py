"""Two ways for a denoiser to propose where the physics is inexact. Both must be asked for."""
